"""The model at step 0: a new one scaled to the data, or a trained one made ready for it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from ase.data import chemical_symbols

from lab.config.recipe import Recipe
from lab.data.dataset import Library
from lab.data.frame import Array
from lab.training.examples import ENERGY_COLUMNS, Examples, batched
from lab.training.references import atom_prior, fit_references, summed
from models.architectures import TRAINABLE
from models.condition import Condition
from models.domain import Domain
from models.errors import InputError
from models.extension import extended
from models.learned import Blueprint, Conditioning, LearnedPotential
from strategies.formulas import elements_of
from strategies.replay import diverse_order

log = logging.getLogger(__name__)

CALIBRATION_FRAMES = 16
REFERENCE_FRAMES = 500  # per fidelity, when a trained model has to be run on them
OTHER_SCALE = 0.05  # eV per atom: a fit that gains more shows that labels have another zero


@dataclass(frozen=True)
class TrainingData:
    library: Library
    new: pl.DataFrame
    replay: pl.DataFrame
    elements: frozenset[int]  # of the whole study
    isolated_atoms: Mapping[str, Mapping[int, float]]  # eV, by fidelity and element
    gas_references: Mapping[str, float]

    @property
    def frames(self) -> pl.DataFrame:
        return pl.concat([self.new, self.replay])


def highest_fidelity(frames: pl.DataFrame) -> str:
    """`high` if there is one; else the costliest per frame, and then the commonest, `low` last."""
    names = frames.group_by("fidelity").agg(
        cost=pl.col("core_seconds").mean().fill_null(0), count=pl.len()
    )
    order = pl.col("fidelity") == "high", pl.col("fidelity") != "low", "cost", "count", "fidelity"
    return str(names.sort(order)["fidelity"][-1])


def blueprint_for(recipe: Recipe, data: TrainingData, base: Blueprint | None) -> Blueprint:
    """Raises where the recipe asks for what the data or the starting model cannot give."""
    seen = dict(base.domain.seen) if base else {}
    trained = set()
    for values, rows in data.frames.sort(Condition._fields).group_by(
        Condition._fields, maintain_order=True
    ):
        trained.add(condition := Condition(*values))
        seen[condition] = seen.get(condition, frozenset()) | elements_of(rows["formula"])
    listed = base.domain.elements if base else ()
    domain = Domain(
        (*listed, *sorted(data.elements - set(listed))), seen, highest_fidelity(data.new)
    )

    conditioning: Conditioning = base.conditioning if base else "none"
    if recipe.model.conditioning != "auto":
        conditioning = recipe.model.conditioning
    elif conditioning == "none" and len(trained) > 1:
        conditioning = "input"
    target = recipe.train.target
    if data.new[ENERGY_COLUMNS[target]].null_count() == len(data.new) and target == "adsorption":
        raise InputError(
            "train.target is adsorption, but no training frame has an adsorption energy. Give"
            " frames an `adsorption_energy`, or include the clean slabs and set"
            " data.gas_references."
        )
    gas = dict(data.gas_references) if target == "adsorption" else {}
    if base is None:
        model = recipe.model
        return Blueprint(
            model.name, model.shape(), domain, conditioning, {}, model.dtype, target, gas
        )

    _check_compatible(recipe, base, conditioning)
    usual_head = base.heads.get(base.domain.default_fidelity, 0)
    heads = {name: base.heads.get(name, usual_head) for name in domain.fidelities}
    blueprint = replace(
        base,
        domain=domain,
        conditioning=conditioning,
        heads=heads,
        dtype=recipe.model.dtype,
        target=target,
        gas_references=gas,
    )
    if base.architecture not in TRAINABLE and (domain.elements != listed or conditioning != "none"):
        raise InputError(
            "init runs through mace-torch, so it cannot take new elements or conditioning. "
            "Use data with its elements, and set model.conditioning=none."
        )
    return blueprint


def _check_compatible(recipe: Recipe, base: Blueprint, conditioning: Conditioning) -> None:
    asked = recipe.model.shape()
    for key in recipe.model.shape_settings:
        if getattr(asked, key) != (actual := getattr(base.shape, key, None)):
            raise InputError(
                f"model.{key} is {getattr(asked, key)}, but init has {actual}. Remove the setting."
            )
    order = ["none", "input", "every_layer"]
    if order.index(conditioning) < order.index(base.conditioning):
        raise InputError(
            f"model.conditioning is {conditioning}, but init was trained with {base.conditioning}."
            " Remove the setting."
        )


def starting_model(
    recipe: Recipe, data: TrainingData, base: LearnedPotential | None, device: torch.device
) -> LearnedPotential:
    blueprint = blueprint_for(recipe, data, base.blueprint if base else None)
    generator = torch.Generator().manual_seed(recipe.seed)
    if base is None:
        model = LearnedPotential(blueprint)
        sample = Examples(
            data.library,
            diverse_order(data.frames, recipe.seed).head(CALIBRATION_FRAMES),
            blueprint,
        )
        model.initialise(generator, next(batched(sample, model.device))[0])
        components = pl.col("n_free").filter(pl.col("force_rms").is_not_null()).sum()
        rms = data.frames.select(
            ((pl.col("force_rms") ** 2 * pl.col("n_free")).sum() / components).sqrt().fill_nan(0)
        )
        model.scales.fill_(rms.item() or 1.0)
    else:
        model = extended(base, blueprint, generator)
    model = model.to(device).eval()

    labelled = data.frames.filter(pl.col(ENERGY_COLUMNS[blueprint.target]).is_not_null())
    for row, fidelity in enumerate(blueprint.domain.fidelities):
        frames = labelled.filter(pl.col("fidelity") == fidelity)
        if len(frames) and base is None:
            references = plain_references(frames, recipe, data, blueprint)
            model.references[row] = torch.from_numpy(references)
        elif len(frames) and base is not None:
            model.references[row] += torch.from_numpy(
                _corrections(model, base, frames, recipe, data)
            ).to(device)
    return model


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


def _corrections(
    model: LearnedPotential,
    base: LearnedPotential,
    frames: pl.DataFrame,
    recipe: Recipe,
    data: TrainingData,
) -> Array:
    """[elements] to add to one fidelity's references, fitted to what the trained model gets wrong.

    A fidelity that the model knows keeps its references, and so its predictions, unless the labels
    turn out to have another zero.
    """
    frames = diverse_order(frames, recipe.seed).head(REFERENCE_FRAMES)
    pieces = batched(Examples(data.library, frames, model.blueprint), model.device)
    residuals = (
        torch.cat([labels.energy - model(batch, ["energy"]).energy for batch, labels in pieces])
        .cpu()
        .numpy()
    )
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
