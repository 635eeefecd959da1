"""How much of a full grid's hypervolume a search finds, for a third of the grid's training.

The searches run in the grid's folder, so they meet its very trials and train nothing again. Each
is cut off before the trial that would take it past a third.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import polars as pl

import lab
from benchmarks.common import header, row

SPACE = {
    "compose.n_slabs": [3, 6, 12, 24],
    "compose.k_frames": [1, 2, 4, 8],
    "train.lambda_e": [1, 10, 100],
}


def share(grid, trials):
    """Of the grid's hypervolume, for the first of the trials."""
    allowed = pl.col("train_core_hours").cum_sum() <= grid.table["train_core_hours"].sum() / 3
    return replace(grid, table=trials.filter(allowed)).hypervolume(within=grid) / grid.hypervolume()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="to keep the grid, and resume it")
    with tempfile.TemporaryDirectory() as scratch:
        folder, config = (
            parser.parse_args().out or scratch,
            {"space": SPACE, "seed": 0, "train.steps": 400},
        )
        grid = lab.sweep("demo", config, out=folder)
        searches = (
            {"search": {"method": "optuna", "trials": len(grid.table) // 2, "seed": seed}}
            for seed in range(5)
        )
        header("Order", "Five runs", "Median")
        for name, orders in (
            ("search", [lab.sweep("demo", config, own, out=folder).table for own in searches]),
            ("random", [grid.table.sample(fraction=1, shuffle=True, seed=n) for n in range(5)]),
        ):
            shares = [share(grid, trials) for trials in orders]
            row(name, ", ".join(f"{own:.1%}" for own in shares), f"{median(shares):.1%}")


if __name__ == "__main__":
    main()
