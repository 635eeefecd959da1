"""Default settings on 50 frames of rMD17 ethanol. The MACE paper has 32.6 meV/Å."""

from benchmarks.common import data, header, row
from benchmarks.rmd17 import over_seeds

train, test = (data(f"rmd17/rmd17_ethanol_{part}_01.npz") for part in ("train", "test"))
table = over_seeds({"data": {"train": train, "test": test}, "compose": {"n_frames": 50}})
header("seed", "test force MAE", "test energy MAE")
for result in table.select("seed", "test_force_mae", "test_energy_mae").rows():
    row(*result)
