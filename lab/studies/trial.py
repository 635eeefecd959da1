"""A trial's identity and record, which decide whether it has to run."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from lab.config.loading import with_changes
from lab.config.recipe import PRETRAIN, ComposeSettings, Recipe, TrainSettings
from lab.config.selection import SelectSettings
from lab.files import digest, read_record, write_record
from lab.model_files.loading import load_model
from lab.reporting.results import TRIALS
from lab.studies.experiment import CHECKPOINT, Report, run_experiment
from lab.studies.scouting import scouted
from lab.studies.study_data import StudyData
from lab.training.hardware import best_device, threads
from lab.training.training_data import TrainingData
from models.learned import LearnedPotential
from strategies.selection.registry import COMMITTEE, RANDOM

NUMERICS = 1  # raise it with any change that makes the same settings train another model
RECORD, CHOICE = "trial.json", "choice.json"
RANDOM_FRAMES = 20  # up to which there is no model yet to choose with
SCOUT_SPEEDUP = 3
SCOUTING = "train_core_hours", "train_gpu_hours", "selection_core_hours"
MEMBER_STRIDE = 1_000_003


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
    is_scout: bool = False
    member: int = 0  # of a committee, whose models differ only in their start and their batches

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
        weights = init.digest if init else self.recipe.init
        role = [self.is_scout, self.member]
        return digest([NUMERICS, self.settings, self.study.data.digest, weights, role])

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
            bought=data.bought.clear(),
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
        conditioning = "none" if self.recipe.model.conditioning == "none" else "auto"
        model = self.recipe.model.model_copy(update={"conditioning": conditioning})
        recipe = self.recipe.model_copy(
            update={"init": None, "compose": ComposeSettings(), "model": model, "train": settings}
        )
        return Trial(replace(self.study, data=only_replay), recipe)

    def scouts(self) -> list["Trial"]:
        """Whose models choose this trial's frames: quick ones, on half as many. None if random."""
        compose, train = self.recipe.compose, self.recipe.train
        if compose.selector == RANDOM or (compose.n_frames or 0) <= RANDOM_FRAMES:
            return []
        steps = train.steps if self.is_scout else train.steps // SCOUT_SPEEDUP
        recipe = self.recipe.model_copy(
            update={
                "compose": compose.model_copy(update={"n_frames": (compose.n_frames or 0) // 2}),
                "train": train.model_copy(update={"steps": steps}),
            }
        )
        members = SelectSettings().committee_size if compose.selector == COMMITTEE else 1
        return [Trial(self.study, recipe, True, member) for member in range(members)]

    def composed(self) -> TrainingData:
        """With a selector, the trial must have begun."""
        data = self.study.data.composed(self.recipe)
        if not self.scouts():
            return data
        chosen = read_record(self._choice)["frames"]
        return replace(
            data,
            new=self.study.data.pool.filter(
                pl.col("content").is_in(pl.Series(chosen, dtype=pl.UInt64).implode())
            ),
        )

    def scouting(self) -> dict[str, float]:
        """What it took to choose its frames, in the units of a row's columns."""
        if not (scouts := self.scouts()):
            return dict.fromkeys(SCOUTING, 0.0)
        spent = Counter(scouts[0].scouting())
        spent.update(selection_core_hours=read_record(self._choice)["core_hours"])
        for scout in scouts:
            spent.update({name: (scout.record or {})["measured"].get(name, 0) for name in SCOUTING})
        return dict(spent)

    @property
    def _choice(self) -> Path:
        return replace(self, member=0).folder / CHOICE

    def _choose(self) -> None:
        if (scouts := self.scouts()) and not self._choice.exists():
            for scout in scouts:
                scout.run(lambda progress: None)
            models = [
                load_model(scout.folder).to(best_device(self.recipe.resources.gpus))
                for scout in scouts
            ]
            choice = scouted(self.recipe, self.study.data, scouts[0].composed().new, models)
            write_record(self._choice, choice)

    def fail(self, reason: str) -> None:
        write_record(
            self.folder / RECORD, {"status": "failed", "error": reason, "settings": self.settings}
        )

    def run(self, report: Report) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # Trials can share a pretraining, and a killed sweep's worker can outlive it by a moment.
        with FileLock(self.folder / ".lock"), threads(self.recipe.resources.cores):
            if not self.finished:
                self._choose()
                seed = self.recipe.seed + MEMBER_STRIDE * self.member
                recipe = self.recipe.model_copy(update={"seed": seed})
                data, sets = self.composed(), {} if self.is_scout else self.study.data.sets
                outcome = run_experiment(recipe, data, sets, self._base(), self.folder, report)
                write_record(
                    self.folder / RECORD, {"status": "ok", "settings": self.settings, **outcome}
                )
            (self.folder / CHECKPOINT).unlink(missing_ok=True)

    def _base(self) -> LearnedPotential | None:
        if self.recipe.init == PRETRAIN:
            earlier = self.pretraining()
            earlier.run(lambda progress: None)
            return load_model(earlier.folder)
        return load_model(self.study.inits[self.recipe.init].path) if self.recipe.init else None
