"""Steady throughput of one and two single-thread workers, and a projection to many GPUs."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

import lab
from benchmarks.common import data, header, row
from lab.config.recipe import TrainSettings
from lab.training.optimizer import Optimizer

CASES = [
    ("46-atom slabs", "slab-hea-cheat/all.extxyz.xz", 16, 32),
    ("46-atom slabs", "slab-hea-cheat/all.extxyz.xz", 4, 32),
    ("46-atom slabs", "slab-hea-cheat/all.extxyz.xz", 8, 128),
    ("Si cells of 12 to 96 atoms", "mlearn/Si_training.extxyz.xz", 16, 32),
    ("15-atom molecules", "botnet/acac/train_300K.xyz.xz", 64, 32),
    ("15-atom molecules", "botnet/acac/train_300K.xyz.xz", 4, 32),
]
BYTES_PER_WEIGHT = 4 + 8  # weights go out in float32, and gradients come back in float64
HOP_SECONDS = 30e-6
GPU_SPEEDUP = 50  # over one core; assumed


def trained(config, workers):
    """The model, and seconds per step after the second check, validation included."""
    with tempfile.TemporaryDirectory() as out:
        results = lab.train(config, f"resources.workers={workers}", out=out)
        history = json.loads(Path(results.table["path"][0], "trial.json").read_text())["history"]
        first, last = history[1], history[-1]
        seconds = (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
        return lab.load_model(results), seconds


def update_seconds(model):
    """Of the optimiser, which only the leader runs."""
    optimizer = Optimizer(model, TrainSettings(), torch.arange(len(model.domain.elements)), False)
    gradient, began = torch.randn_like(optimizer.average), time.perf_counter()
    for step in range(11, 61):
        optimizer.step(gradient, step)
    return (time.perf_counter() - began) / 50


def project(step, update, weights):
    """Each GPU takes the batch measured here. The update is taken to be no faster on a GPU."""
    print(f"\nStep {1000 * step:.0f} ms, of which update {1000 * update:.0f}; {weights} weights")
    header("Network, Gbit/s", "8 GPUs", "64 GPUs")
    own = (step - update) / GPU_SPEEDUP + update
    for rate in (10, 100):
        transfer = BYTES_PER_WEIGHT * weights * 8 / (rate * 1e9)
        row(rate, *(n * own / (own + transfer + 2 * (n - 1) * HOP_SECONDS) for n in (8, 64)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1200, help="that each run trains on")
    options, largest = parser.parse_args(), None
    torch.set_num_threads(1)
    header("Data", "Batch", "Channels", "1 worker, frames/s", "2 workers", "Ratio", "Same weights")
    for name, source, batch, channels in CASES:
        steps = options.frames // min(batch, 20) // (channels // 32)
        config = {
            "data": {"train": data(source), "val": {"fraction": 0.03}},
            "model": {"channels": channels},
            "train": {"steps": steps, "batch_size": batch},
            "resources": {"cores": 1, "gpus": 0},
        }
        (model, one), (other, two) = (trained(config, workers) for workers in (1, 2))
        is_same = all(map(torch.equal, model.parameters(), other.parameters()))
        row(name, batch, channels, batch / one, batch / two, f"{one / two:.2f}", is_same)
        largest = (model, one) if channels == 128 else largest
    model, step = largest
    project(step, update_seconds(model), sum(map(torch.numel, model.parameters())))


if __name__ == "__main__":
    main()
