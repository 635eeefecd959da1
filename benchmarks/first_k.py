"""A campaign against first-k relaxations of the same EMT alloy slabs with adatoms.

Both are scored on whole relaxations of other slabs, and a campaign's last model has had as many
gradient steps as each recipe. All structures have one size, so labels are counted.
"""

import argparse
import tempfile
from pathlib import Path

import ase.io
import polars as pl

import lab
from benchmarks.common import header, row, spread

SLABS, TEST_SLABS, VAL_SLABS, K = 12, 6, 2, 20
SYSTEMS = {"alloy": ["Cu", "Ag", "Pd"], "size": [2, 2, 3], "adsorbates": ["Au", "Pt"]}
FIRST, ROUNDS, STEPS = [2, 5, 10], 4, 300
SHARED = {"model": {"channels": 16, "cutoff": 5.0, "radial_widths": [32, 32]}}


def relaxations(folder):
    systems = {**SYSTEMS, "count": SLABS + TEST_SLABS + VAL_SLABS}
    starts = ase.io.read(lab.propose({"systems": systems}, to=folder / "starts.extxyz"), ":")
    ends = {"train": 2 * SLABS, "test": 2 * (SLABS + TEST_SLABS), "val": len(starts)}
    for (name, end), start in zip(ends.items(), (0, *ends.values()), strict=False):
        ase.io.write(file := folder / f"{name}.extxyz", starts[start:end])
        lab.label(file, f"follow.relax.steps={K}", oracle="emt", to=folder / f"{name}.lab")
    return {name: folder / f"{name}.lab" for name in ends}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="to keep the studies, and resume them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        data = relaxations(folder)
        shared = {**SHARED, "seeds": list(range(options.seeds))}
        recipes = {
            "data": data,
            "train": {"steps": STEPS * (ROUNDS + 1), "keep": "last"},
            "space": {"compose.k_frames": FIRST},
        }
        campaign = {
            "data": {name: data[name] for name in ("val", "test")},
            "oracle": "emt",
            "systems": {"file": folder / "train.extxyz"},
            "samplers": {"relax": {"steps": K}},
            "train": {"steps": STEPS, "keep": "last"},
            "stability": {"steps": 0},
            "stop": {"rounds": ROUNDS},
        }
        header("Data", "Labels", "Test force MAE", "Test energy MAE")
        table = lab.sweep(recipes | shared, out=folder / "first-k").table
        for k in FIRST:
            show(f"first {k}", table.filter(**{"compose.k_frames": k}))
        for k in FIRST:
            half = {"select.per_round": SLABS * k // (ROUNDS + 1)}
            table = lab.campaign(campaign | shared, half, out=folder / f"half of {k}").table
            last = table.filter(round=ROUNDS)
            show(
                "campaign",
                last.with_columns(pl.col("n_train_frames") + pl.col("n_rejected_labels")),
            )


def show(name, rows):
    errors = spread(rows["test_force_mae"]), spread(rows["test_energy_mae"])
    row(name, round(rows["n_train_frames"].mean()), *errors)


if __name__ == "__main__":
    main()
