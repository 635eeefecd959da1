"""An rMD17 molecule with its two sets of labels, and a way to train a recipe over seeds."""

import tempfile
from itertools import islice
from pathlib import Path

import polars as pl

import lab
from benchmarks.common import data
from lab.data.sources import ReadOptions, find, read_frames
from lab.data.writers import write_frames

OLD_LABELS = {"energy_key": "old_energies", "forces_key": "old_forces", "fidelity": "low"}
SEEDS = (0, 1, 2)


def two_fidelities(folder, molecule="ethanol"):
    """The `data` of a recipe.

    Every tenth frame of the published test set validates; the rest test.
    """
    train, test = (data(f"rmd17/rmd17_{molecule}_{part}_01.npz") for part in ("train", "test"))
    frames = list(read_frames(find([test]), ReadOptions()))
    write_frames(islice(frames, 0, None, 10), folder / "val.xyz")
    write_frames((frame for index, frame in enumerate(frames) if index % 10), folder / "test.xyz")
    return {
        "train": {"path": train, "fidelity": "high"},
        "replay": {"path": train, **OLD_LABELS},
        "val": folder / "val.xyz",
        "test": {"new": folder / "test.xyz", "old": {"path": folder / "test.xyz", **OLD_LABELS}},
    }


def over_seeds(config, *overrides, out=None, seeds=SEEDS):
    """A row per seed, each trained on one core."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        runs = (
            lab.train(config, *overrides, f"seed={seed}", "resources.cores=1", out=folder)
            for seed in seeds
        )
        return pl.concat([run.table for run in runs], how="diagonal_relaxed")
