"""Do 60 and 120 chosen labels match 120 and 240 random ones, on redundant pools of real DFT?

Each arm is a campaign that looks its labels up in the pool. All arms have the same rounds and
gradient steps, and share their seeds. `random` buys as many labels as the selector, and
`random x2` twice as many. The test frames are apart from the pool by trajectory or slab, and decide
nothing: rounds are fixed, and each keeps its last weights.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

import lab
from benchmarks.common import data, header, row, spread
from lab.config.recipe import Split
from lab.data.dataset import opened
from lab.data.splits import split
from lab.data.writers import write_frames
from strategies.composition import frame_priority

PER_ROUND, ROUNDS, STEPS = 20, 5, 300
MOST_POOL, MOST_TEST = 1800, 400  # drawn at random
RMD17 = {"ethanol": 1000, "salicylic": 500, "toluene": 200, "uracil": 100}


def drawn(frames, count):
    return frames.sort(frame_priority(frames, 0, "benchmark")).head(count)


def read(source, count):
    with opened(data(source)) as (library, frames):
        return list(map(library.read, drawn(frames, count)["frame_id"]))


def by_trajectory(folder):
    with opened(sorted(data(folder).glob("*.extxyz.xz"))) as (library, frames):
        # In the Ru set, `weakopt_N` and `N` are one run.
        frames = frames.with_columns(pl.col("sid").str.replace("weakopt_", ""))
        pool, sets = split(frames, {"test": Split(fraction=0.2, by="trajectory")})
        parts = drawn(pool, MOST_POOL), drawn(sets["test"][0], MOST_TEST)
        return [list(map(library.read, part["frame_id"])) for part in parts]


def rmd17():
    pool = [f for name, n in RMD17.items() for f in read(f"rmd17/rmd17_{name}_train_01.npz", n)]
    return pool, [f for name in RMD17 for f in read(f"rmd17/rmd17_{name}_test_01.npz", 100)]


POOLS = {
    "rmd17": rmd17,
    "ru": lambda: by_trajectory("slab-ru0001-pynta"),
    "hea": lambda: by_trajectory("slab-hea-cheat"),
    "acac": lambda: (
        read("botnet/acac/train_300K.xyz.xz", MOST_POOL),
        read("botnet/acac/test_MD_300K.xyz.xz", MOST_TEST),
    ),
}


def config_for(name, folder):
    pool, test = POOLS[name]()
    for file, frames in (("pool", pool), ("test", test), ("val", test[:: len(test) // 8])):
        write_frames(frames, folder / f"{file}.extxyz")
    return {
        "data": {"val": folder / "val.extxyz", "test": folder / "test.extxyz"},
        "oracle": {"name": "pool", "data": folder / "pool.extxyz"},
        "systems": {"file": folder / "pool.extxyz"},
        "model": {"channels": 16, "cutoff": 4.5, "radial_widths": [32, 32]},
        "train": {"steps": STEPS, "keep": "last"},
        "stability": {"steps": 0},
        "stop": {"rounds": ROUNDS},
        "cost": {"label_exponent": 0},  # labels are counted, so all have one price
        "resources": {"cores": 1},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", choices=POOLS)
    parser.add_argument("--arms", nargs="+", default=["information", "random", "random x2"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="to keep the campaigns, and resume them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.out or Path(scratch)) / options.pool
        folder.mkdir(parents=True, exist_ok=True)
        config = config_for(options.pool, folder)
        header("Arm", *(f"Round {n}" for n in range(ROUNDS + 1)), "Training, core-seconds")
        for arm in options.arms:
            method, _, twice = arm.partition(" x")
            select = {"method": method, "per_round": PER_ROUND * int(twice or 1)}
            changes = {"select": select, "seeds": list(range(options.seeds))}
            table = lab.campaign(config, changes, out=folder / arm).table
            rounds = [table.filter(round=number) for number in range(ROUNDS + 1)]
            errors = (spread(each["test_force_mae"]) for each in rounds)
            row(arm, *errors, round(3600 * rounds[-1]["train_core_hours"].mean()))


if __name__ == "__main__":
    main()
