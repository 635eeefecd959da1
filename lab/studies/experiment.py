"""What a trial does: compose, train, evaluate, save."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from lab.config.recipe import Recipe, TrainSettings
from lab.evaluation.baselines import baseline_errors
from lab.evaluation.details import details_of
from lab.evaluation.metrics import frame_errors, summarise
from lab.files import atomic, write_record
from lab.model_files.loading import load_model
from lab.model_files.native import save_model
from lab.reporting.results import DETAILS
from lab.studies.correction import differences, with_corrected_replay
from lab.training.examples import Examples
from lab.training.loop import VALIDATIONS, Progress, Report, Training
from lab.training.offsets import trim_references
from lab.training.optimizer import Optimizer
from lab.training.start import starting_model
from lab.training.team import Team
from lab.training.training_data import TrainingData
from lab.training.workload import Workload
from models.learned import LearnedPotential
from strategies.composition import frame_priority
from strategies.formulas import elements_of

CHECKPOINT = "checkpoint.safetensors"
VALIDATION_FRAMES = 64, 5000  # fewest and most for the checks during training
TRAINING_FRAMES = 48  # that are scored at the end
ID_COLUMNS = "frame_id", "sid", "fid", "slab_id", "fidelity"


def run_experiment(
    recipe: Recipe,
    data: TrainingData,
    sets: Mapping[str, pl.DataFrame],
    base: LearnedPotential | None,
    folder: Path,
    team: Team,
    report: Report,
) -> dict[str, Any]:
    """Returns its status, what was measured, and the learning curve."""
    started = time.perf_counter()
    earlier: dict[str, Any] = {}
    if recipe.train.correction_steps and len(data.replay):
        data, earlier = _correct_replay(recipe, data, folder / "correction", team)
    workload, optimizer = set_up(recipe, data, sets.get("val"), base, team)
    model = workload.model
    scores = {
        name: baseline_errors(frames, recipe, data, model, base) for name, frames in sets.items()
    }
    progress = Training(workload, optimizer, folder / CHECKPOINT).run(team, report)

    if recipe.train.steps and recipe.train.references != "isolated":
        trim_references(model, data)

    for name, frames in sets.items():
        errors = frame_errors(model, Examples(data.library, frames, model.blueprint))
        scores[name] = _final_errors(errors, scores[name])
        if name == "val":
            write_record(folder / DETAILS, details_of(model, errors, data.library))
    save_model(model, folder / "model")
    roles = {"train": data.new, "replay": data.replay, **sets}
    ids = pl.concat(
        frames.select(pl.lit(role).alias("split"), *ID_COLUMNS) for role, frames in roles.items()
    )
    with atomic(folder / "frames.parquet") as partial:
        ids.write_parquet(partial)

    measured = {
        **progress.hours(),
        **{f"{name}_{key}": value for name in scores for key, value in scores[name].items()},
        "train_force_mae": _training_error(model, data),
        "n_new_frames_seen": progress.new_frames_seen,
        "n_replay_frames_seen": progress.replay_frames_seen,
        "conditioning": model.blueprint.conditioning,
        "best_step": progress.best_step,
        "late_gain": _late_gain(progress),
        "trial_seconds": time.perf_counter() - started,
    }
    for part in ("train_core_hours", "train_gpu_hours"):
        measured[part] += earlier.get(part, 0.0)
    status = "ok" if progress.step == recipe.train.steps else "stopped"
    return {"status": status, "measured": measured, "history": progress.history}


def set_up(
    recipe: Recipe,
    data: TrainingData,
    val: pl.DataFrame | None,
    base: LearnedPotential | None,
    team: Team,
) -> tuple[Workload, Optimizer]:
    """Without `val`, as for a helper model, the checks are on the training frames."""
    model = starting_model(recipe, data, base, team.device)
    checked = _validation_sample(data.new if val is None else val, recipe.train)
    examples, checks = (Examples(data.library, f, model.blueprint) for f in (data.frames, checked))
    species = model.species[sorted(elements_of(data.frames["formula"]))]
    return (
        Workload(model, examples, len(data.new), checks, recipe.train, recipe.seed),
        Optimizer(model, recipe.train, species, pretrained=base is not None),
    )


def _correct_replay(
    recipe: Recipe, data: TrainingData, folder: Path, team: Team
) -> tuple[TrainingData, dict[str, Any]]:
    """Also what was measured of the model of the difference."""
    new_model = recipe.model.model_copy(update={"conditioning": "auto"})
    settings = TrainSettings(
        steps=recipe.train.correction_steps, batch_size=recipe.train.batch_size, keep="last"
    )
    own = recipe.model_copy(update={"model": new_model, "train": settings})
    outcome = run_experiment(
        own, differences(data, folder), {}, None, folder, team, lambda progress: None
    )
    return with_corrected_replay(data, load_model(folder), folder), outcome["measured"]


def _final_errors(by_frame: pl.DataFrame, baselines: dict[str, Any]) -> dict[str, Any]:
    errors = summarise(by_frame)
    if not all(math.isfinite(value) for value in errors.values() if value is not None):
        raise FloatingPointError(
            "the model's predictions are not finite; lower train.learning_rate"
        )
    if (start := baselines.get("force_mae_start")) is not None:
        errors["forgetting"] = errors["force_mae"] - start
    return errors | baselines


def _training_error(model: LearnedPotential, data: TrainingData) -> float | None:
    """Its gap to the validation error says whether data or training is what lacks."""
    frames = data.new.drop_nulls("fmax")
    sample = frames.sort(frame_priority(frames, 0, "training")).head(TRAINING_FRAMES)
    errors = frame_errors(model, Examples(data.library, sample, model.blueprint))
    return summarise(errors)["force_mae"]


def _validation_sample(frames: pl.DataFrame, settings: TrainSettings) -> pl.DataFrame:
    """Enough for the checks to take a tenth of training, as predicting costs a third of a step."""
    affordable = settings.steps * settings.batch_size * 3 // (10 * VALIDATIONS)
    count = min(max(affordable, VALIDATION_FRAMES[0]), VALIDATION_FRAMES[1])
    return frames.filter(frame_priority(frames, 0, "validation").rank("ordinal") <= count)


def _late_gain(progress: Progress) -> float | None:
    """The share by which the best validation loss fell in the last third of training."""
    losses = [check["val_loss"] for check in progress.history]
    early = min(losses[: -(len(losses) // 3) or None], default=0)
    return 1 - min(losses) / early if early else None
