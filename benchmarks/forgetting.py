"""Protocol, replay and conditioning over three seeds: errors on the new labels and on the old.

`rmd17` adapts a model of ethanol's old labels to 50 new ones. `alloy-slabs` is the shipped study.
"""

import sys
import tempfile
from pathlib import Path

import lab
from benchmarks.common import header, row, spread
from benchmarks.rmd17 import two_fidelities

PROTOCOLS = {
    (False, False): "new data alone",
    (True, False): "direct fine-tuning",
    (True, True): "cotuning",
    (False, True): "cotraining",
}


def rmd17(folder):
    return "new", {
        "data": two_fidelities(folder),
        "compose": {"n_frames": 50},
        "train": {"steps": 600, "pretrain_steps": 1500, "replay_fraction": 0.5},
        "init": "pretrain",
        "space": {"compose.replay_size": [0, 950], "model.conditioning": ["none", "input"]},
        "seeds": [0, 1, 2],
    }


with tempfile.TemporaryDirectory() as scratch:
    new, config = rmd17(Path(scratch)) if sys.argv[1] == "rmd17" else ("test", "aqcat25-figure6")
    table = lab.sweep(config, out=Path(scratch, "sweep")).table
    header("protocol", "conditioning", "new labels", "old labels", "forgetting")
    start = table.drop_nulls("init").filter(n_replay_frames=0, **{"model.conditioning": "none"})
    row(
        "the starting model",
        "",
        *(spread(start[f"{name}_force_mae_start"]) for name in (new, "old")),
        "",
    )
    for (init, replay, conditioning), rows in table.group_by(
        "init", "compose.replay_size", "model.conditioning", maintain_order=True
    ):
        errors = spread(rows[f"{new}_force_mae"]), spread(rows["old_force_mae"])
        row(
            PROTOCOLS[bool(init), str(replay) != "0"],
            conditioning,
            *errors,
            spread(rows["old_forgetting"]) if init else "",
        )
