"""What the default optimiser and energy weight buy, on validation data, after equal short
trainings.
"""

from benchmarks.common import data, header, row
from benchmarks.rmd17 import over_seeds
from tests.samples import DEMO_DATA

SETS = {
    "acetylacetone": {
        "data": {"train": data("botnet/acac/train_300K.xyz.xz")},
        "train": {"steps": 500},
    },
    "Si": {
        "data": {"train": data("mlearn/Si_training.extxyz.xz"), "val": {"by": "frame"}},
        "train": {"steps": 400, "batch_size": 1},
    },
    "alloy-slabs": {
        "data": {
            "train": DEMO_DATA / "high.extxyz",
            "val": {"fraction": 0.2},
            "test": {"fraction": 0.15},
        },
        "model": {"channels": 16, "cutoff": 4.5, "radial_widths": [32, 32]},
        "train": {"steps": 600, "batch_size": 8},
    },
}
CHANGES = (
    "train.optimizer=soap",
    "train.optimizer=adamw",
    "train.lambda_e=0.5",
    "train.lambda_e=4",
    "train.lambda_e=20",
)

header("change", *(f"{name}: force; energy; s" for name in SETS))
for change in CHANGES:
    results = (over_seeds(config, change, seeds=[0]).row(0, named=True) for config in SETS.values())
    row(
        change,
        *(
            f"{r['val_force_mae']:.1f}; {r['val_energy_mae']:.0f};"
            f" {3600 * r['train_core_hours']:.0f}"
            for r in results
        ),
    )
