"""Choosing 1,000 of 200,000 candidates: seconds beyond their features, and peak memory (Linux)."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lab
from benchmarks.common import data, header, row
from lab.data.sources import ReadOptions, find, read_frames
from lab.data.store import add_frames
from lab.data.unlabelled import without_labels
from lab.evaluation import pools

SOURCE = "botnet/acac/train_600K.xyz.xz"


def rattled(count):
    rng, frames = np.random.default_rng(0), list(read_frames(find([data(SOURCE)]), ReadOptions()))
    for number in range(count):
        frame = without_labels(frames[number % len(frames)])
        frame.positions = frame.positions + rng.normal(0, 0.03, frame.positions.shape)
        frame.info = {"sid": "rattled", "fid": number}
        yield frame


def measure(folder, n, method):
    in_features, sites_of = 0.0, pools.sites_of

    def timed(*arguments):
        nonlocal in_features
        began = time.perf_counter()
        for sites in sites_of(*arguments):
            in_features += time.perf_counter() - began
            yield sites
            began = time.perf_counter()

    pools.sites_of, began = timed, time.perf_counter()
    picks = folder / "picks.extxyz"
    lab.select(folder / "pool.lab", folder / "run", n, picks, labelled=data(SOURCE), method=method)
    rest = time.perf_counter() - began - in_features
    row(
        method, in_features, rest, f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=200_000)
    parser.add_argument("-n", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", default=["information"])
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        return measure(options.folder, options.n, *options.methods)
    with tempfile.TemporaryDirectory() as scratch:
        add_frames(Path(scratch, "pool.lab"), rattled(options.candidates))
        recipe = {"data": {"train": data(SOURCE)}, "model": {"channels": 16}}
        lab.train(recipe, "train.steps=100", out=Path(scratch, "run"))
        header("Selector", "Features, s", "All else, s", "Peak GB")
        for method in options.methods:  # each in a process of its own, for its peak
            own = ["--folder", scratch, "-n", str(options.n), "--methods", method]
            subprocess.run([sys.executable, "-m", __spec__.name, *own], check=True)
    return None


if __name__ == "__main__":
    main()
