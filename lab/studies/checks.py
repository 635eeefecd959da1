"""Finds what would stop a trial, before any trial starts."""

import logging
from collections.abc import Sequence

import polars as pl

from lab.config.recipe import PRETRAIN, Recipe, TrainSettings
from lab.model_files.loading import load_model
from lab.studies.correction import pairs
from lab.studies.rows import starting_model_cost
from lab.studies.trial import Study
from lab.training.blueprint import blueprint_for
from lab.training.examples import ENERGY_COLUMNS
from lab.training.offsets import plain_references
from lab.training.training_data import TrainingData
from models.errors import InputError
from models.learned import Blueprint
from strategies.composition import SYSTEM
from strategies.selection.registry import RANDOM

log = logging.getLogger(__name__)


def check_study(study: Study, recipes: Sequence[Recipe]) -> None:
    bases = {name: load_model(init.path).blueprint for name, init in study.inits.items()}
    if study.base.cost.init == "paid":
        for init in study.inits.values():
            starting_model_cost(init.path)
    compositions: dict[tuple[str, int], TrainingData] = {}
    for recipe in recipes:
        if recipe.init == PRETRAIN and study.data.replay.is_empty():
            raise InputError("init is pretrain, which trains on the replay data. Set data.replay.")
        if (knobs := (recipe.compose.model_dump_json(), recipe.seed)) not in compositions:
            compositions[knobs] = study.data.composed(recipe)
        _check_recipe(recipe, compositions[knobs], bases.get(recipe.init or ""))

    longest = study.data.pool.group_by(SYSTEM).len()["len"].to_numpy().max(initial=0)
    if (k := max(recipe.compose.k_frames or 0 for recipe in recipes)) > longest > 0:
        log.warning("compose.k_frames is %d, but no trajectory has more than %d.", k, longest)
    replays = any(recipe.compose.replay_size or recipe.init == PRETRAIN for recipe in recipes)
    if study.base.data.replay and not replays:
        log.warning("data.replay is not used. Set compose.replay_size to a number, or to `all`.")


def _check_recipe(recipe: Recipe, data: TrainingData, base: Blueprint | None) -> None:
    settings, blueprint = recipe.train, blueprint_for(recipe, data, base)
    _check_labels(settings, data.frames)
    if recipe.compose.selector != RANDOM and not recipe.compose.n_frames:
        raise InputError("compose.selector chooses the frames that n_frames counts. Set n_frames.")
    if settings.replay_fraction and not recipe.data.replay:
        raise InputError("train.replay_fraction needs data to replay. Set data.replay.")
    if settings.correction_steps and len(data.replay):
        pairs(data)
    if settings.references != "linear":
        for frames in data.with_energies(blueprint.target).values():
            plain_references(frames, recipe, data, blueprint)


def _check_labels(settings: TrainSettings, frames: pl.DataFrame) -> None:
    """Labels under a key that was not recognised must not pass for absent ones."""
    terms = {
        "lambda_e": ("energy", frames[ENERGY_COLUMNS[settings.target]].count()),
        "lambda_f": ("forces", frames["fmax"].count()),
        "lambda_s": ("stress", frames["has_stress"].sum()),
    }
    for weight, (label, count) in terms.items():
        if getattr(settings, weight) and not count:
            raise InputError(
                f"No training frame has {label} labels. Name their key with {label}_key in the"
                f" source, or set train.{weight}=0."
            )
