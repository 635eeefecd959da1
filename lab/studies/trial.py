"""One trial: compose, train, evaluate, and leave a record. It is the same in any process."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from filelock import FileLock

from lab.config.loading import with_changes
from lab.config.recipe import PRETRAIN, ComposeSettings, Recipe, TrainSettings
from lab.evaluation.metrics import frame_errors, summarise
from lab.files import atomic, digest, read_record, write_record
from lab.model_files.loading import load_model
from lab.model_files.native import save_model
from lab.reporting.results import TRIALS
from lab.studies.study_data import StudyData
from lab.training.batching import plan_batches
from lab.training.examples import ENERGY_COLUMNS, Examples
from lab.training.hardware import best_device, threads
from lab.training.loop import VALIDATIONS, Progress, Training
from lab.training.optimizer import Optimizer
from lab.training.references import summed
from lab.training.start import TrainingData, plain_references, starting_model
from models.learned import LearnedPotential
from strategies.composition import frame_priority
from strategies.formulas import elements_of

NUMERICS = 1  # raise it with any change that makes the same settings train another model
RECORD = "trial.json"
LEAST_VALIDATION_FRAMES = 64


@dataclass(frozen=True)
class StartingModel:
    path: Path
    digest: str


@dataclass(frozen=True)
class Study:
    """What all trials share."""

    folder: Path
    base: Recipe
    data: StudyData
    inits: dict[str, StartingModel]

    def trial(self, changes: dict[str, Any]) -> "Trial":
        return Trial(self, with_changes(self.base, changes))


@dataclass(frozen=True)
class Trial:
    study: Study
    recipe: Recipe

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the model, besides the data and the starting weights."""
        recipe = self.recipe
        shape = (
            recipe.model.shape_settings
            if recipe.init in self.study.inits
            else asdict(recipe.model.shape())
        )
        sections = recipe.model_dump(include={"compose", "model", "train", "seed"})
        return {**sections, "model": sections["model"] | shape}

    @cached_property
    def key(self) -> str:
        init = self.study.inits.get(self.recipe.init or "")
        return digest(
            [
                NUMERICS,
                self.settings,
                self.study.data.digest,
                init.digest if init else self.recipe.init,
            ]
        )

    @property
    def folder(self) -> Path:
        return self.study.folder / TRIALS / self.key

    @property
    def record(self) -> dict[str, Any] | None:
        return read_record(self.folder / RECORD) if (self.folder / RECORD).exists() else None

    @property
    def finished(self) -> bool:
        return (self.record or {}).get("status") == "ok" and (self.folder / "model").is_dir()

    def pretraining(self) -> "Trial":
        """The trial behind `init: pretrain`: a new model, on all of the replay data."""
        data, train = self.study.data, self.recipe.train
        only_replay = replace(
            data,
            pool=data.replay,
            replay=data.replay.clear(),
            sets={},
            digest=f"{data.digest} {PRETRAIN}",
        )
        settings = TrainSettings(
            steps=train.pretrain_steps or train.steps,
            batch_size=train.batch_size,
            target=train.target,
            keep="last",
        )
        model = self.recipe.model.model_copy(
            update={"conditioning": "none" if data.replay["fidelity"].n_unique() == 1 else "input"}
        )
        recipe = self.recipe.model_copy(
            update={"init": None, "compose": ComposeSettings(), "model": model, "train": settings}
        )
        return Trial(replace(self.study, data=only_replay), recipe)

    def fail(self, reason: str) -> None:
        write_record(
            self.folder / RECORD, {"status": "failed", "error": reason, "settings": self.settings}
        )

    def run(self, report: Callable[[Progress], None]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # Trials can share a pretraining, and a killed sweep's worker can outlive it by a moment.
        with FileLock(self.folder / ".lock"), threads(self.recipe.resources.cores):
            if not self.finished:
                write_record(
                    self.folder / RECORD,
                    {"status": "ok", "settings": self.settings, **self._train_and_evaluate(report)},
                )
            (self.folder / "checkpoint.safetensors").unlink(missing_ok=True)

    def _base(self) -> LearnedPotential | None:
        if self.recipe.init == PRETRAIN:
            earlier = self.pretraining()
            earlier.run(lambda progress: None)
            return load_model(earlier.folder)
        return load_model(self.study.inits[self.recipe.init].path) if self.recipe.init else None

    def _train_and_evaluate(self, report: Callable[[Progress], None]) -> dict[str, Any]:
        recipe, sets = self.recipe, self.study.data.sets
        device, base = best_device(recipe.resources.gpus), self._base()
        started = time.perf_counter()
        data = self.study.data.composed(recipe)
        model = starting_model(recipe, data, base, device)
        evaluation = {
            name: Examples(data.library, frames, model.blueprint) for name, frames in sets.items()
        }
        measured = _baselines(recipe, data, model, base, evaluation)

        species = model.species[sorted(elements_of(data.frames["formula"]))]
        optimizer = Optimizer(model, recipe.train, species, pretrained=base is not None)
        sizes = data.new["n_atoms"].to_numpy(), data.replay["n_atoms"].to_numpy()
        progress = Training(model, optimizer, self.folder / "checkpoint.safetensors").run(
            Examples(data.library, data.frames, model.blueprint),
            len(data.new),
            plan_batches(
                *sizes, recipe.train.batch_size, recipe.train.replay_fraction, recipe.seed
            ),
            list(
                Examples(
                    data.library,
                    _validation_sample(sets.get("val", data.new), recipe.train),
                    model.blueprint,
                )
            ),
            report,
        )

        for name, examples in evaluation.items():
            measured |= {
                f"{name}_{key}": value
                for key, value in summarise(frame_errors(model, examples)).items()
            }
            if (start := measured.get(f"{name}_force_mae_start")) is not None:
                measured[f"{name}_forgetting"] = measured[f"{name}_force_mae"] - start
        if not all(math.isfinite(value) for value in measured.values() if value is not None):
            raise FloatingPointError(
                "the model's predictions are not finite; lower train.learning_rate"
            )
        save_model(model, self.folder / "model")
        roles = {"train": data.new, "replay": data.replay, **sets}
        ids = (
            frames.select(
                pl.lit(role).alias("split"), "frame_id", "sid", "fid", "slab_id", "fidelity"
            )
            for role, frames in roles.items()
        )
        with atomic(self.folder / "frames.parquet") as partial:
            pl.concat(ids).write_parquet(partial)
        measured |= {
            "train_core_hours": progress.cpu_seconds / 3600,
            "train_gpu_hours": (
                progress.wall_seconds
                / 3600
                * (recipe.resources.gpus or 1)
                * (device.type == "cuda")
            ),
            "n_new_frames_seen": progress.new_frames_seen,
            "n_replay_frames_seen": progress.replay_frames_seen,
            "conditioning": model.blueprint.conditioning,
            "best_step": progress.best_step,
            "late_gain": _late_gain(progress),
            "trial_seconds": time.perf_counter() - started,
        }
        return {"measured": measured, "history": progress.history}


def _validation_sample(frames: pl.DataFrame, settings: TrainSettings) -> pl.DataFrame:
    """Checks during training take about a tenth of its time at most.

    A prediction costs a third of a step.
    """
    count = max(
        LEAST_VALIDATION_FRAMES, settings.steps * settings.batch_size * 3 // (10 * VALIDATIONS)
    )
    return frames.filter(
        frame_priority(frames, 0, "validation").rank("ordinal") <= min(count, 5000)
    )


def _late_gain(progress: Progress) -> float | None:
    """The share by which the best validation loss fell in the last third of training."""
    losses = [check["val_loss"] for check in progress.history]
    early = min(losses[: -(len(losses) // 3) or None], default=0)
    return 1 - min(losses) / early if early else None


def _baselines(
    recipe: Recipe,
    data: TrainingData,
    model: LearnedPotential,
    base: LearnedPotential | None,
    evaluation: dict[str, Examples],
) -> dict[str, Any]:
    """Each set's errors with references alone, and with the starting model as it was given."""
    blueprint, measured = model.blueprint, {}
    column = ENERGY_COLUMNS[blueprint.target]
    references = {
        fidelity: plain_references(frames, recipe, data, blueprint)
        for (fidelity,), frames in data.frames.drop_nulls(column).group_by("fidelity")
    }
    for name, examples in evaluation.items():
        errors = [
            frames[column].to_numpy()
            - summed(frames["formula"], blueprint.domain.elements, references[fidelity])
            for (fidelity,), frames in examples.frames.drop_nulls(column).group_by(
                "fidelity", maintain_order=True
            )
            if fidelity in references
        ]
        measured[f"{name}_energy_mae_references"] = (
            1000 * float(np.abs(np.concatenate(errors)).mean()) if errors else None
        )
        if base is not None:
            # Where it lacks an element, the same weights with that element added stand in.
            covers = elements_of(examples.frames["formula"]) <= set(base.domain.elements)
            start = base.to(model.device) if covers else model
            scores = summarise(
                frame_errors(start, Examples(data.library, examples.frames, start.blueprint))
            )
            measured |= {f"{name}_{key}_start": scores[key] for key in ("force_mae", "energy_mae")}
    return measured
