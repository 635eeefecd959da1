"""Opens a study's folder: reads the data and checks every trial before any is trained."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from lab.config.recipe import PRETRAIN, Recipe, TrainSettings
from lab.files import PathLike, remove, sole_writer, write_record
from lab.model_files.loading import load_model, locate_model, model_digest
from lab.reporting.page import PAGE
from lab.reporting.results import STUDY, TABLE, TRIALS
from lab.studies.correction import pairs
from lab.studies.rows import starting_model_cost
from lab.studies.study_data import frames_digest, prepare
from lab.studies.trial import StartingModel, Study, Trial
from lab.training.blueprint import blueprint_for
from lab.training.examples import ENERGY_COLUMNS
from lab.training.offsets import plain_references
from lab.training.training_data import TrainingData
from models.errors import InputError
from models.learned import Blueprint
from strategies.composition import SYSTEM

log = logging.getLogger(__name__)


@contextmanager
def open_study(
    config: Recipe, out: PathLike, planned: Sequence[dict[str, Any]], n_trials: int
) -> Iterator[Study]:
    """`planned`: the changes to `config` that trials will make, or the extremes of them."""
    folder = Path(out).expanduser().resolve()
    names = list({changes.get("init", config.init) for changes in planned})
    paths = {name: locate_model(name).resolve() for name in names if name not in (None, PRETRAIN)}
    if any(path == folder / "model" for path in paths.values()):
        raise InputError(
            f"init is the model in {out}, which this run would replace. Give another --out."
        )
    inits = {name: StartingModel(path, model_digest(path)) for name, path in paths.items()}
    with sole_writer(folder, STUDY, (TABLE, PAGE, TRIALS, "model", "data", "tune")):
        study = Study(folder, config, prepare(config, names, folder / "data"), inits)
        _check([study.trial(changes) for changes in planned], study)
        log.info("%s", "\n".join(study.data.notes))
        for leak in study.data.leaks:
            log.warning("%s", leak)
        # They describe the last command's config, which may have been another.
        for stale in (TABLE, PAGE, "model"):
            remove(folder / stale)
        sets = {
            name: {"frames": len(frames), "digest": frames_digest(frames)}
            for name, frames in study.data.sets.items()
        }
        record = {
            "config": config.model_dump(exclude_unset=True),
            "trials": n_trials,
            "sets": sets,
            "notes": study.data.leaks + study.data.notes,
        }
        write_record(folder / STUDY, record)
        yield study


def _check(trials: Sequence[Trial], study: Study) -> None:
    bases: dict[str, Blueprint] = {
        name: load_model(init.path).blueprint for name, init in study.inits.items()
    }
    if study.base.cost.init == "paid":
        for init in study.inits.values():
            starting_model_cost(init.path)
    compositions: dict[tuple[str, int], TrainingData] = {}
    for trial in trials:
        recipe = trial.recipe
        if recipe.init == PRETRAIN and study.data.replay.is_empty():
            raise InputError(
                "init is pretrain, which trains on the replay data first. Set data.replay."
            )
        if recipe.train.replay_fraction and not recipe.data.replay:
            raise InputError(
                "train.replay_fraction needs data to replay. Set data.replay and"
                " compose.replay_size."
            )
        if (knobs := (recipe.compose.model_dump_json(), recipe.seed)) not in compositions:
            compositions[knobs] = study.data.composed(recipe)
        data = compositions[knobs]
        blueprint = blueprint_for(recipe, data, bases.get(recipe.init or ""))
        _check_labels(recipe.train, data.frames)
        if recipe.train.correction_steps and len(data.replay):
            pairs(data)
        if recipe.train.references != "linear":
            for _, frames in data.frames.drop_nulls(ENERGY_COLUMNS[blueprint.target]).group_by(
                "fidelity"
            ):
                plain_references(frames, recipe, data, blueprint)

    longest = study.data.pool.group_by(SYSTEM).len()["len"].sort()[-1]
    if (k := max(trial.recipe.compose.k_frames or 0 for trial in trials)) > longest:
        log.warning(
            "compose.k_frames is %d, but the longest trajectory has %d frames, so all are taken"
            " whole.",
            k,
            longest,
        )
    if study.base.data.replay and not any(
        t.recipe.compose.replay_size or t.recipe.init == PRETRAIN for t in trials
    ):
        log.warning(
            "data.replay is given, but none is used. Set compose.replay_size to a number or to"
            " `all`."
        )


def _check_labels(settings: TrainSettings, frames: pl.DataFrame) -> None:
    """A weight on labels that do not exist would train on a loss of zero."""
    if settings.lambda_s and not frames["has_stress"].any():
        raise InputError(
            "train.lambda_s is set, but no periodic training frame has a stress. Set it to 0."
        )
    energies = settings.lambda_e and frames[ENERGY_COLUMNS[settings.target]].count()
    if not (energies or settings.lambda_s or (settings.lambda_f and frames["fmax"].count())):
        raise InputError(
            "The training frames have only labels whose weight is zero. Raise train.lambda_e or"
            " train.lambda_f."
        )
