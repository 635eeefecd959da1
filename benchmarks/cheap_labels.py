"""What 950 cheap labels add to 50 costly ones, beside 400 costly ones alone, at equal steps."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import header, row
from benchmarks.rmd17 import over_seeds, two_fidelities

ARMS = {
    "50": ["compose.n_frames=50"],
    "200": ["compose.n_frames=200"],
    "400": ["compose.n_frames=400"],
    "50+950": ["compose.n_frames=50", "compose.replay_size=950", "train.replay_fraction=0.9"],
}
CORRECTED = "50+950 corrected"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--molecule", default="ethanol")
parser.add_argument("--steps", type=int, default=3000)
parser.add_argument("--arms", nargs="+", default=[*ARMS, CORRECTED])
options = parser.parse_args()
# The model of the difference takes its steps out of the same budget.
ARMS[CORRECTED] = [
    *ARMS["50+950"],
    "train.correction_steps=1500",
    f"train.steps={options.steps - 1500}",
]

header("molecule", "steps", "frames", "validation force MAE", "test force MAE")
with tempfile.TemporaryDirectory() as scratch:
    config = {
        "data": two_fidelities(Path(scratch), options.molecule),
        "train": {"steps": options.steps},
    }
    for arm in options.arms:
        errors = over_seeds(config, *ARMS[arm], seeds=[0]).select("val_force_mae", "new_force_mae")
        row(options.molecule, options.steps, arm, *errors.row(0))
