"""From command to model, beside ten minutes of `mace_run_train`: same architecture, files and one
thread.

The peer keeps its default optimiser, and gets float32, EMA and batches of 5, which all help it
here.
Ours keeps its defaults but for the number of steps.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np

import lab
from benchmarks.common import data, header, row

PEER_SECONDS = 600
SETS = {
    "acetylacetone": ("botnet/acac/train_300K.xyz.xz", "botnet/acac/test_MD_300K.xyz.xz", 1500),
    "Si": ("mlearn/Si_training.extxyz.xz", "mlearn/Si_test.extxyz.xz", 400),
}
PEER = (
    "mace.cli.run_train --name peer --train_file train.xyz --valid_file val.xyz --energy_key energy"
    " --forces_key forces --E0s average --model ScaleShiftMACE --hidden_irreps 32x0e+32x1o --r_max"
    " 5 --default_dtype float32 --ema --batch_size 5 --plot False"
)


def run(command, folder, timeout=None):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    start = time.perf_counter()
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(
            [sys.executable, "-m", *command.split()],
            cwd=folder,
            env=environment,
            timeout=timeout,
            check=True,
            capture_output=True,
        )
    return time.perf_counter() - start


def main(names):
    header("data", "mace_run_train, s", "test force MAE", "lab train, s", "test force MAE")
    for name in names or SETS:
        train, test, steps = SETS[name]
        frames = ase.io.read(data(train), ":")
        order = np.random.default_rng(0).permutation(len(frames))
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            ase.io.write(folder / "val.xyz", [frames[i] for i in order[: len(frames) // 10]])
            ase.io.write(folder / "train.xyz", [frames[i] for i in order[len(frames) // 10 :]])
            config = {"data": {"train": "train.xyz", "val": "val.xyz"}, "train": {"steps": steps}}
            (folder / "recipe.yaml").write_text(json.dumps(config))
            ours = run("lab train recipe.yaml --out ours", folder)
            theirs = run(PEER, folder, PEER_SECONDS)
            run(
                f"{PEER} --restart_latest --max_num_epochs 0", folder
            )  # writes its best checkpoint as a model
            peer_error, our_error = (
                lab.eval(folder / model, data(test))["force_mae"]
                for model in ("peer.model", "ours")
            )
        row(name, round(theirs), peer_error, round(ours), our_error)


if __name__ == "__main__":
    main(sys.argv[1:])
