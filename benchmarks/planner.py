"""A plan from a small sweep, for four times the dearest trial's cost, against running that plan."""

import argparse
import tempfile
from dataclasses import replace
from math import ceil
from pathlib import Path
from statistics import fmean

import lab
from benchmarks.common import data, header, row, spread
from lab.config.reading import SHIPPED
from lab.data.store import Store
from lab.data.writers import write_frames

MODEL = {"channels": 16, "cutoff": 4.5, "radial_widths": [32, 32]}
TRAIN = {"steps": 800, "batch_size": 8}
SEEDS, FULL = [0, 1, 2], 30  # the most steps of a relaxation


def demo(folder):
    return {
        "data": {
            "train": SHIPPED / "data/alloy-slabs/high.extxyz",
            "val": {"fraction": 0.2, "by": "slab"},
        },
        "space": {"compose.n_slabs": [3, 6, 12], "compose.k_frames": [2, 4]},
    }


def ethanol(folder):
    train, val = (data(f"rmd17/rmd17_ethanol_{part}_01.npz") for part in ("train", "test"))
    return {"data": {"train": train, "val": val}, "space": {"compose.n_frames": [6, 12, 25, 50]}}


def emt(folder):
    """Two adatoms on each of 280 slabs. Labels are priced as DFT's would be, by the size law."""
    systems = {"alloy": ["Cu", "Ag", "Pd", "Ni"], "size": [2, 2, 3], "adsorbates": ["Au", "Pt"]}
    if not (path := folder / "relaxations.extxyz").exists():
        starts = lab.propose({"systems": {**systems, "count": 280}}, to=folder / "starts.extxyz")
        store = lab.label(starts, f"follow.relax.steps={FULL}", oracle="emt", to=folder / "emt.lab")
        untimed = (
            replace(f, info={k: v for k, v in f.info.items() if k != "core_seconds"})
            for f in Store(store)
        )
        write_frames(untimed, path)
    return {
        "data": {"train": path, "val": {"fraction": 0.1, "by": "slab"}},
        "space": {"compose.n_slabs": [2, 4, 8], "compose.k_frames": [2, 4, 8]},
    }


CASES = {"demo": demo, "ethanol": ethanol, "emt": emt}


def run(config, folder, *changes):
    table = lab.sweep(config, *changes, f"seeds={SEEDS}", out=folder).table
    return table["val_force_mae"], table["cost"].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--out", type=Path, help="to keep the studies, and resume them")
    options = parser.parse_args()
    header(
        "Data",
        "Budget",
        "Recipe",
        "Forecast",
        "Interval",
        "Three seeds",
        "Miss of the mean",
        "Cost",
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            (folder := (options.out or Path(scratch)) / name).mkdir(parents=True, exist_ok=True)
            config = {**CASES[name](folder), "model": MODEL, "train": TRAIN, "seeds": SEEDS[:2]}
            small = lab.sweep(config, out=folder / "small")
            plan = lab.plan(small, budget=(budget := 4 * small.table["cost"].max()))
            errors, cost = run(plan["config"], folder / "planned")
            interval = "{:.1f} to {:.1f}".format(*plan["interval"])
            each, miss = (
                ", ".join(f"{e:.1f}" for e in errors),
                plan["force_mae"] / fmean(errors) - 1,
            )
            row(
                name,
                f"{budget:.3g}",
                plan["recipe"],
                plan["force_mae"],
                interval,
                each,
                f"{miss:+.0%}",
                f"{cost:.3g}",
            )
            if name == "emt":
                whole = "compose.k_frames=null", "compose.n_slabs=1"
                one = lab.dry_run(plan["config"], *whole, "seeds=[0,1,2,3,4,5,6,7,8,9]")
                slabs = ceil(cost / one["label_core_hours"].mean())
                errors, cost = run(
                    plan["config"], folder / "full", *whole, f"compose.n_slabs={slabs}"
                )
                row(name, "", f"{slabs} slabs, whole", "", "", spread(errors), "", f"{cost:.3g}")


if __name__ == "__main__":
    main()
