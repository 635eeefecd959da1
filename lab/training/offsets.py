"""A model's reference energies: set before training, and trimmed after it."""

import logging
from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from ase.data import chemical_symbols

from lab.config.recipe import Recipe
from lab.data.frame import Array
from lab.training.examples import ENERGY_COLUMNS, Examples, batched
from lab.training.references import atom_prior, fit_references, summed
from lab.training.training_data import TrainingData
from models.errors import InputError
from models.learned import Blueprint, LearnedPotential
from strategies.formulas import elements_of
from strategies.replay import diverse_order

log = logging.getLogger(__name__)

REFERENCE_FRAMES = 500  # per fidelity, where a model has to be run on them
OTHER_SCALE = 0.05  # eV per atom: a fit that gains more shows that labels have another zero


def set_references(
    model: LearnedPotential, base: LearnedPotential | None, recipe: Recipe, data: TrainingData
) -> None:
    for row, frames in _by_fidelity(model, data):
        if base is None:
            change = plain_references(frames, recipe, data, model.blueprint)
        else:
            change = _fine_tuning_correction(model, base, *_residuals(model, frames, data))
        model.references[row] += torch.from_numpy(change).to(model.device)


def trim_references(model: LearnedPotential, data: TrainingData) -> None:
    """Removes the offsets that a loss led by forces leaves in the training energies."""
    elements = model.domain.elements
    for row, frames in _by_fidelity(model, data):
        sample, residuals = _residuals(model, frames, data)
        if np.isfinite(residuals).all():
            change = fit_references(sample["formula"], residuals, elements, np.zeros(len(elements)))
            model.references[row] += torch.from_numpy(change).to(model.device)


def _by_fidelity(model: LearnedPotential, data: TrainingData) -> Iterator[tuple[int, pl.DataFrame]]:
    labelled = data.frames.drop_nulls(ENERGY_COLUMNS[model.blueprint.target])
    for (fidelity,), frames in labelled.group_by("fidelity"):
        yield model.domain.fidelities.index(fidelity), frames


def _residuals(
    model: LearnedPotential, frames: pl.DataFrame, data: TrainingData
) -> tuple[pl.DataFrame, Array]:
    """A varied sample of the frames, and their labels less the model's energies."""
    sample = diverse_order(frames, seed=0).head(REFERENCE_FRAMES)
    pieces = batched(Examples(data.library, sample, model.blueprint), model.device)
    residuals = [labels.energy - model(batch, ["energy"]).energy for batch, labels in pieces]
    return sample, torch.cat(residuals).cpu().numpy()


def plain_references(
    frames: pl.DataFrame, recipe: Recipe, data: TrainingData, blueprint: Blueprint
) -> Array:
    """[elements] for frames of one fidelity, with no model behind them."""
    rule, elements = recipe.train.references, blueprint.domain.elements
    formulas, energies = frames["formula"], frames[ENERGY_COLUMNS[blueprint.target]].to_numpy()
    if blueprint.target == "adsorption":
        return fit_references(formulas, energies, elements, np.zeros(len(elements)))
    fidelity = frames["fidelity"][0]
    prior = atom_prior(data.isolated_atoms.get(fidelity, {}), elements, rule == "formation")
    present = elements_of(formulas)
    if unknown := [
        z for z, energy in zip(elements, prior, strict=True) if np.isnan(energy) and z in present
    ]:
        if rule != "linear" and fidelity == blueprint.domain.default_fidelity:
            symbols = ", ".join(chemical_symbols[z] for z in unknown)
            raise InputError(
                f"train.references is {rule}, but data.isolated_atoms has no energy for {symbols}."
                " Add it."
            )
        return fit_references(formulas, energies, elements)
    prior = np.nan_to_num(prior)
    return prior if rule == "isolated" else fit_references(formulas, energies, elements, prior)


def _fine_tuning_correction(
    model: LearnedPotential, base: LearnedPotential, frames: pl.DataFrame, residuals: Array
) -> Array:
    """[elements] to add to one fidelity's references, fitted to what the trained model gets wrong.

    A fidelity that the model knows keeps its references, and so its predictions, unless the labels
    turn out to have another zero.
    """
    elements, formulas, fidelity = model.domain.elements, frames["formula"], frames["fidelity"][0]
    refitted = fit_references(formulas, residuals, elements, np.zeros(len(elements)))
    known = frozenset().union(
        *(seen for c, seen in base.domain.seen.items() if c.fidelity == fidelity)
    )
    if not known or base.blueprint.target != model.blueprint.target:
        return refitted
    new_only = fit_references(formulas, residuals, elements, np.zeros(len(elements)), held=known)

    def error(corrections: Array) -> float:
        return float(
            np.mean(
                np.abs(residuals - summed(formulas, elements, corrections))
                / frames["n_atoms"].to_numpy()
            )
        )

    if error(new_only) - error(refitted) < max(OTHER_SCALE, error(refitted)):
        return new_only
    log.warning(
        "The energies of fidelity '%s' have another zero than init's, so its references were"
        " refitted.",
        fidelity,
    )
    return refitted
