"""What a report shows of one model beyond its means: errors by slice, and points for parity."""

from typing import Any

import numpy as np
import polars as pl
import torch

from lab.data.dataset import Library
from lab.evaluation.metrics import metrics
from lab.evaluation.slices import slice_values
from lab.training.examples import Examples, batched
from lab.training.offsets import terms_of
from models.learned import LearnedPotential
from strategies.composition import frame_priority

SLICES = (
    "force_percentile",
    "adsorbate",
    "material",
    "kind",
    "fidelity",
    "charge",
    "spin",
    "new_elements",
)
MOST_VALUES = 12  # of a slice
FRAMES, ATOMS, COMPONENTS = 60, 3000, 600


def details_of(model: LearnedPotential, errors: pl.DataFrame, library: Library) -> dict[str, Any]:
    """`errors` is the table of `frame_errors`."""
    slices = {}
    for name in SLICES:
        values = slice_values(name, errors, library, model.domain.trained_elements)
        if 1 < values.n_unique() <= MOST_VALUES:
            shown = {key: metrics()[key] for key in ("force_mae", "force_mae_zero", "energy_mae")}
            groups = errors.with_columns(value=values).group_by("value")
            slices[name] = groups.agg(frames=pl.len(), **shown).sort("value").to_dicts()
    sample = errors.sort(frame_priority(errors, 0, "parity")).head(FRAMES)
    sample = sample.filter(pl.col("n_atoms").cum_sum().shift(1, fill_value=0) < ATOMS)
    return {"slices": slices, "parity": _parity(model, Examples(library, sample, model.blueprint))}


def _parity(model: LearnedPotential, examples: Examples) -> dict[str, list[list[float]]]:
    """Labels and predictions. Energies are less the model's references, which dwarf the errors."""
    energies, forces = [], []
    for batch, labels in batched(examples, model.device):
        predicted = model(batch)
        energies.append(torch.stack([labels.energy, predicted.energy]))
        forces.append(torch.stack([labels.forces, predicted.forces]).flatten(1))
    row = model.domain.fidelities.index(model.domain.default_fidelity)
    references = torch.cat([model.references[row], model.offsets[row]]).cpu().numpy()
    zero = terms_of(model.blueprint).summed(examples.frames, references)
    points = {}
    for name, parts, shift in (("energy", energies, zero), ("force", forces, 0.0)):
        pairs = torch.cat(parts, dim=1).cpu().numpy() - shift
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        points[name] = (
            np.random.default_rng(0).permutation(pairs, axis=1)[:, :COMPONENTS].round(5).tolist()
        )
    return points
