"""A trial's row of the results table.

The bill is worked out here, so prices can change without training.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from lab.config.cost import CostSettings
from lab.config.recipe import PRETRAIN, Recipe, Source, Split
from lab.cost.labels import label_core_hours
from lab.objects import fetch
from lab.reporting.results import TABLE, TRIALS, Results
from lab.studies.held_out import count_shared
from lab.studies.study_data import StudyData
from lab.studies.trial import Trial
from lab.training.loop import Progress
from lab.training.training_data import TrainingData
from models.errors import InputError


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= dotted(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = json.dumps(value) if isinstance(value, list | tuple) else value
    return flat


def source_text(given: list[Source] | Split) -> Any:
    return (
        given.model_dump()
        if isinstance(given, Split)
        else " ".join(path for source in given for path in source.path)
    )


def compute_cost(measured: Mapping[str, Any], prices: CostSettings) -> float:
    return float(
        measured["train_core_hours"] + measured["train_gpu_hours"] * prices.core_hours_per_gpu_hour
    )


def starting_model_cost(model: Path) -> float:
    """From the results of the run that made it."""
    in_trial = model.parent.parent.name == TRIALS
    run = model.parents[2] if in_trial else model.parent
    table = (
        Results.open(run).table
        if model.is_dir() and fetch(run / TABLE).is_file()
        else pl.DataFrame()
    )
    if in_trial and len(table):
        table = table.filter(trial=model.parent.name)
    if len(table) != 1 or table["status"][0] != "ok":
        raise InputError(
            f"cost.init is paid, but no results say what {model} cost. Set cost.init=sunk."
        )
    return float(table["cost"][0])


def _sunk_costs(trial: Trial, data: TrainingData) -> dict[str, float]:
    """What the user chose to pay for after all."""
    recipe, pool = trial.recipe, trial.study.data.replay
    replay = init = 0.0
    if recipe.cost.init == "paid" and recipe.init == PRETRAIN:
        earlier = trial.pretraining().record or {}
        init = float(pool["core_hours"].sum()) + compute_cost(earlier["measured"], recipe.cost)
    else:
        if recipe.cost.init == "paid" and recipe.init:
            init = starting_model_cost(trial.study.inits[recipe.init].path)
        if recipe.cost.replay == "paid":
            replay = label_core_hours(pool, data.replay, clean_slabs=False)
    return {"replay_core_hours": replay, "init_core_hours": init}


def realised(recipe: Recipe, data: StudyData, new: pl.DataFrame) -> dict[str, Any]:
    """What the `new` frames of a recipe are, and what their labels cost."""
    pool, is_adsorption = pl.concat([data.pool, data.bought]), recipe.train.target == "adsorption"
    return {
        "n_train_frames": len(new),
        "n_train_systems": new["sid"].n_unique(),
        "n_train_slabs": new["slab_id"].drop_nulls().n_unique(),
        "label_core_hours": label_core_hours(pool, new, clean_slabs=is_adsorption),
    }


def projected_cost(trial: Trial, progress: Progress) -> float:
    """Of a trial that is running, less any scouts."""
    recipe, data = trial.recipe, trial.composed()
    so_far = compute_cost(progress.hours(), recipe.cost)
    training = so_far * recipe.train.steps / progress.step
    labels = realised(recipe, trial.study.data, data.new)["label_core_hours"]
    return labels + sum(_sunk_costs(trial, data).values()) + training


def result_row(trial: Trial) -> dict[str, Any]:
    """The trial must have a record."""
    recipe, study, record = trial.recipe, trial.study, trial.record or {}
    sources = {
        "train": source_text(recipe.data.train),
        "val": source_text(recipe.data.val),
        "test": {name: source_text(given) for name, given in recipe.data.test.items()},
        "replay": source_text(list(recipe.data.replay)) or None,
    }
    row = dotted({**trial.settings, "init": recipe.init, "data": sources})
    row |= {
        "status": record["status"],
        "error": record.get("error"),
        "trial": trial.key,
        "path": str(trial.folder),
    }
    if record["status"] == "failed":
        return row

    data, measured = trial.composed(), dict(record["measured"])
    for name, hours in trial.scouting().items():
        measured[name] = measured.get(name, 0.0) + hours
    own, sunk = realised(recipe, study.data, data.new), _sunk_costs(trial, data)
    return row | {
        **own,
        "n_replay_frames": len(data.replay),
        "n_leaked_frames": count_shared(data.new, pl.concat(study.data.sets.values())),
        "cost": own["label_core_hours"]
        + sum(sunk.values())
        + measured["selection_core_hours"]
        + compute_cost(measured, recipe.cost),
        **sunk,
        **{
            f"{name}_label_core_hours": frames["core_hours"].sum()
            for name, frames in study.data.sets.items()
        },
        **measured,
    }
