"""64 Langevin walkers beside mace-torch's calculator under ASE: same weights, dtype and threads.

The weights come from a short training, so that the atoms move as they would for a user.
Ours is timed through `lab.propose`, with reading the starts and writing the frames. The peer moves
its walkers one after another, and is timed on a few of them once TorchScript has warmed up.
"""

import argparse
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import units
from ase.md.langevin import Langevin
from mace.calculators import MACECalculator

import lab
from benchmarks.common import data, header, row
from lab.model_files.mace_export import to_mace_torch
from models.condition import Condition

SETS = {
    "acetylacetone, 15 atoms": "botnet/acac/train_300K.xyz.xz",
    "slab, 46 atoms": "slab-hea-cheat/traj/example_project_0000_ads0.traj",
}
WALKERS, PEER_WALKERS = 64, 4


def peer_seconds(calculator, start, walkers, steps):
    began = time.process_time()
    for seed in range(walkers):
        atoms = start.copy()
        atoms.calc = calculator
        rng = np.random.default_rng(seed)
        Langevin(
            atoms, units.fs, temperature_K=300, friction=0.01 / units.fs, fixcm=False, rng=rng
        ).run(steps)
    return time.process_time() - began


def our_seconds(model, file, steps, threads):
    md = {"md": {"steps": steps, "walkers": WALKERS}}
    config = {"potential": model, "systems": {"file": file}, "samplers": md, "cores": threads}
    began = time.process_time()
    written = lab.propose(config, to=file.with_name("md.extxyz"))
    seconds = time.process_time() - began
    if sum(atoms.info["step"] == steps for atoms in ase.io.iread(written)) != WALKERS:
        raise RuntimeError("A walker stopped early, so the times do not compare.")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    header("System", "Channels", "Ours, CPU ms per walker and step", "mace-torch", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name, source in SETS.items():
            start, file = ase.io.read(data(source), 0), Path(folder, "start.extxyz")
            start.calc = None
            ase.io.write(file, start)
            for channels in options.channels:
                recipe = {"data": {"train": data(source)}, "model": {"channels": channels}}
                run = lab.train(
                    recipe,
                    "train.steps=100",
                    "resources.cores=1",
                    out=Path(folder, f"{len(start)}-{channels}"),
                )
                ours = lab.load_model(run.folder)
                theirs = to_mace_torch(ours, Condition(), torch.float32)
                calculator = MACECalculator(models=[theirs], device="cpu", default_dtype="float32")
                peer_seconds(calculator, start, 1, 4)
                our_seconds(ours, file, 1, options.threads)
                peer = peer_seconds(calculator, start, PEER_WALKERS, options.steps) / PEER_WALKERS
                own = our_seconds(ours, file, options.steps, options.threads) / WALKERS
                per_step = 1000 / (options.steps + 1)
                row(name, channels, f"{own * per_step:.2f}", peer * per_step, peer / own)


if __name__ == "__main__":
    main()
