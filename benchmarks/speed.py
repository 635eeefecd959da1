"""A training step and batched forces beside mace-torch: same weights, dtype and threads, in turns.

mace-torch gets its batches ready-made and trains with Adam. Our step includes collating and SOAP;
our forces include building the neighbour lists. No compiler is on the PATH.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import ase.io
import numpy as np
import torch
from mace.tools.torch_tools import default_dtype

import lab
from benchmarks.common import data, header, row
from lab.config.recipe import TrainSettings
from lab.data.dataset import Library
from lab.data.sources import ReadOptions
from lab.model_files.mace_export import to_mace_torch
from lab.training.examples import Examples
from lab.training.optimizer import Optimizer
from lab.training.workload import Share, Workload
from models.condition import Condition
from tests.mace_torch import mace_input
from tests.samples import batch_of, new_model

SETS = {
    "16 molecules of 15 atoms": ("botnet/acac/train_300K.xyz.xz", ":16"),
    "4 slabs of 46 atoms": ("slab-hea-cheat/traj/example_project_0000_ads0.traj", ":4"),
}


def in_turns(*functions, repeats):
    """Median milliseconds of each."""
    times = [[] for _ in functions]
    for turn in range(repeats + 3):
        for function, record in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if turn >= 3:  # TorchScript optimises during its first calls
                record.append(1000 * (time.perf_counter() - start))
    return [median(record) for record in times]


def compare(structures, channels, dtype, repeats, library, device):
    ours = new_model(structures, channels=channels, dtype=dtype)
    theirs = to_mace_torch(ours, Condition(), getattr(torch, dtype)).to(device)
    with default_dtype(dtype):
        batches = structures, *(structures[i::4] for i in range(4))
        whole, *quarters = (
            {key: value.to(device) for key, value in mace_input(own, theirs).items()}
            for own in batches
        )
    expected = theirs(dict(whole))["forces"].detach()
    torch.testing.assert_close(
        ours(batch_of(structures, ours.cutoff)).forces.to(expected), expected, atol=1e-4, rtol=1e-4
    )

    ours.to(device)
    ours_ms, *theirs_ms = in_turns(
        lambda: lab.predict(ours, structures),
        lambda: theirs(dict(whole)),
        lambda: [theirs(dict(batch)) for batch in quarters],  # may suit the cache better
        repeats=repeats,
    )
    forces = min(theirs_ms), ours_ms

    settings, adam = TrainSettings(learning_rate=1e-4), torch.optim.Adam(theirs.parameters(), 1e-4)
    optimizer = Optimizer(
        ours, settings, torch.arange(len(ours.domain.elements), device=device), pretrained=False
    )
    steps = iter(range(10, 10_000))
    ase.io.write(file := library.scratch / "batch.traj", structures)
    frames = library.open([file], ReadOptions())
    examples = Examples(library, frames, ours.blueprint)
    workload = Workload(ours, examples, len(examples), examples, settings, seed=0)
    labels = torch.tensor(np.concatenate([a.get_forces() for a in structures])).to(expected)

    def their_step():
        adam.zero_grad()
        output = theirs(dict(whole), training=True)
        (
            output["energy"].abs().mean() + 100 * (output["forces"] - labels).norm(dim=1).mean()
        ).backward()
        adam.step()

    def our_step():
        optimizer.step(workload.gradient(range(len(examples)), Share()), next(steps))

    return in_turns(their_step, our_step, repeats=repeats), forces


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, nargs="+", default=[32, 64, 128])
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    os.environ["PATH"] = ""
    torch.set_num_threads(options.threads)
    header(
        "batch",
        "channels",
        "step: mace-torch, ms",
        "ours",
        "ratio",
        "forces: mace-torch, ms",
        "ours",
        "ratio",
    )
    for name, (path, frames) in SETS.items():
        for channels in options.channels:
            with tempfile.TemporaryDirectory() as scratch:
                structures, library = ase.io.read(data(path), frames), Library(Path(scratch))
                pairs = compare(
                    structures, channels, options.dtype, options.repeats, library, options.device
                )
            row(name, channels, *(cell for a, b in pairs for cell in (round(a), round(b), a / b)))


if __name__ == "__main__":
    main()
