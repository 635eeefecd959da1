"""Errors in meV and meV/Å. Force errors pool the Cartesian components of free atoms."""

from typing import Any

import polars as pl
import torch

from lab.training.examples import Examples, batched
from models.batch import Batch
from models.learned import LearnedPotential
from models.potential import Output

ENERGY_THRESHOLD = 0.1  # eV, as for AQCat25's adsorption energies


def frame_errors(model: LearnedPotential, examples: Examples) -> pl.DataFrame:
    """The catalogue's rows, with each frame's errors in eV and Å. A missing label gives null."""
    outputs: list[Output] = ["energy", "forces"]
    if examples.frames["has_stress"].any():
        outputs.append("stress")
    pieces = [torch.empty(0, 7, device=model.device)]
    for batch, labels in batched(examples, model.device):
        predicted = model(batch, outputs)
        errors = predicted.forces - labels.forces
        stress = labels.stress if predicted.stress is None else predicted.stress - labels.stress
        per_atom = errors.isfinite().double(), errors.abs(), errors.square(), labels.forces.abs()
        sums = batch.sum_atoms(torch.stack(per_atom, dim=1).nansum(2))
        # A prediction that is not finite must not pass for a missing label.
        energy = (predicted.energy.nan_to_num(torch.inf) - labels.energy).abs()
        sums[~batch.sum_atoms(predicted.forces.sum(1)).isfinite(), 1:3] = torch.inf
        pieces.append(
            torch.column_stack([energy, stress.abs().mean((1, 2)), sums, _unseen(model, batch)])
        )
    names = [
        "energy_error",
        "stress_error",
        "components",
        "force_abs",
        "force_square",
        "label_abs",
        "unseen",
    ]
    return examples.frames.hstack(
        pl.DataFrame(torch.cat(pieces).cpu().numpy(), names, orient="row").fill_nan(None)
    )


def _unseen(model: LearnedPotential, batch: Batch) -> torch.Tensor:
    """[structures] one where the model never saw an element or the condition."""
    numbers = batch.numbers.split(batch.structure.bincount().tolist())
    gaps = (model.domain.gap(c, z.tolist()) for c, z in zip(batch.conditions, numbers, strict=True))
    return batch.vectors.new_tensor([gap is not None for gap in gaps])


def _pooled(name: str) -> pl.Expr:
    return (pl.col(name).sum() / pl.col("components").sum()).fill_nan(None)


def metrics(threshold: float = ENERGY_THRESHOLD) -> dict[str, pl.Expr]:
    """Aggregations over the table of `frame_errors`."""
    energy = pl.col("energy_error")
    return {
        "energy_mae": 1000 * energy.mean(),
        "energy_mae_per_atom": 1000 * (energy / pl.col("n_atoms")).mean(),
        "energy_within_threshold": (energy <= threshold).mean(),
        "force_mae": 1000 * _pooled("force_abs"),
        "force_rmse": 1000 * _pooled("force_square").sqrt(),
        "force_mae_zero": 1000 * _pooled("label_abs"),
        "stress_mae": 1000 * pl.col("stress_error").mean(),
        "unseen_share": pl.col("unseen").mean(),
    }


def summarise(errors: pl.DataFrame, threshold: float = ENERGY_THRESHOLD) -> dict[str, Any]:
    return errors.select(**metrics(threshold)).row(0, named=True)
