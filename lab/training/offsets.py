"""A model's reference energies, per fidelity: set before training, and trimmed after it."""

import logging

import numpy as np
import polars as pl
import torch
from ase.data import chemical_symbols

from lab.config.recipe import Recipe
from lab.data.frame import Array
from lab.training.examples import ENERGY_COLUMNS, Examples, batched
from lab.training.references import Terms
from lab.training.training_data import TrainingData
from models.errors import InputError
from models.learned import Blueprint, LearnedPotential
from strategies.formulas import elements_of
from strategies.replay import diverse_order

log = logging.getLogger(__name__)

REFERENCE_FRAMES = 500  # per fidelity, where a model has to be run on them
OTHER_SCALE = 0.05  # eV per atom: a fit that gains more shows that labels have another zero


def terms_of(blueprint: Blueprint) -> Terms:
    return Terms(blueprint.domain.elements, blueprint.states)


def set_references(
    model: LearnedPotential, base: LearnedPotential | None, recipe: Recipe, data: TrainingData
) -> None:
    for fidelity, frames in data.with_energies(model.blueprint.target).items():
        if base is None:
            change = plain_references(frames, recipe, data, model.blueprint)
        else:
            change = _fine_tuning_correction(model, base, *_residuals(model, frames, data))
        _add(model, fidelity, change)


def trim_references(model: LearnedPotential, data: TrainingData) -> None:
    """Removes the offsets that a loss led by forces leaves in the training energies."""
    terms = terms_of(model.blueprint)
    for fidelity, frames in data.with_energies(model.blueprint.target).items():
        sample, residuals = _residuals(model, frames, data)
        if np.isfinite(residuals).all():
            _add(model, fidelity, terms.fit(sample, residuals, terms.zeros()))


def plain_references(
    frames: pl.DataFrame, recipe: Recipe, data: TrainingData, blueprint: Blueprint
) -> Array:
    """For frames of one fidelity, with no model behind them."""
    rule, terms, fidelity = recipe.train.references, terms_of(blueprint), frames["fidelity"][0]
    energies = frames[ENERGY_COLUMNS[blueprint.target]].to_numpy()
    if blueprint.target == "adsorption":
        return terms.fit(frames, energies, terms.zeros())
    isolated = data.isolated_atoms.get(fidelity, {})
    if unknown := sorted(elements_of(frames["formula"]) - set(isolated)):
        if rule != "linear" and fidelity == blueprint.domain.default_fidelity:
            symbols = ", ".join(chemical_symbols[number] for number in unknown)
            raise InputError(
                f"train.references is {rule}, but data.isolated_atoms has no energy for {symbols}."
                " Add it."
            )
        return terms.fit(frames, energies)
    prior = terms.atom_prior(isolated, formation=rule == "formation")
    return prior if rule == "isolated" else terms.fit(frames, energies, prior)


def _add(model: LearnedPotential, fidelity: str, change: Array) -> None:
    row, n_elements = model.domain.fidelities.index(fidelity), len(model.domain.elements)
    model.references[row] += model.references.new_tensor(change[:n_elements])
    model.offsets[row] += model.offsets.new_tensor(change[n_elements:])


def _residuals(
    model: LearnedPotential, frames: pl.DataFrame, data: TrainingData
) -> tuple[pl.DataFrame, Array]:
    """A varied sample of the frames, and their labels less the model's energies."""
    sample = diverse_order(frames, seed=0).head(REFERENCE_FRAMES)
    pieces = batched(Examples(data.library, sample, model.blueprint), model.device)
    residuals = [labels.energy - model(batch, ["energy"]).energy for batch, labels in pieces]
    return sample, torch.cat(residuals).cpu().numpy()


def _fine_tuning_correction(
    model: LearnedPotential, base: LearnedPotential, frames: pl.DataFrame, residuals: Array
) -> Array:
    """What to add to one fidelity's references, fitted to what the trained model gets wrong.

    A fidelity that the model knows keeps its references, and so its predictions, unless the labels
    turn out to have another zero.
    """
    terms, fidelity = terms_of(model.blueprint), frames["fidelity"][0]
    refitted = terms.fit(frames, residuals, terms.zeros())
    known = {c: elements for c, elements in base.domain.seen.items() if c.fidelity == fidelity}
    if not known or base.blueprint.target != model.blueprint.target:
        return refitted
    held = {*frozenset().union(*known.values()), *(condition.state for condition in known)}
    new_only = terms.fit(frames, residuals, terms.zeros(), held)

    def error(change: Array) -> float:
        return float(
            np.mean(np.abs(residuals - terms.summed(frames, change)) / frames["n_atoms"].to_numpy())
        )

    if error(new_only) - error(refitted) < max(OTHER_SCALE, error(refitted)):
        return new_only
    log.warning(
        "The energies of fidelity '%s' have another zero than init's, so its references were"
        " refitted.",
        fidelity,
    )
    return refitted
