"""A trial's identity and record, which decide whether it has to run."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from lab.config.loading import with_changes
from lab.config.recipe import PRETRAIN, ComposeSettings, Recipe, TrainSettings
from lab.files import digest, read_record, write_record
from lab.model_files.loading import load_model
from lab.reporting.results import TRIALS
from lab.studies.experiment import CHECKPOINT, Report, run_experiment
from lab.studies.study_data import StudyData
from lab.training.hardware import threads
from models.learned import LearnedPotential

NUMERICS = 1  # raise it with any change that makes the same settings train another model
RECORD = "trial.json"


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
        weights = init.digest if init else self.recipe.init
        return digest([NUMERICS, self.settings, self.study.data.digest, weights])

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
        conditioning = "none" if self.recipe.model.conditioning == "none" else "auto"
        model = self.recipe.model.model_copy(update={"conditioning": conditioning})
        recipe = self.recipe.model_copy(
            update={"init": None, "compose": ComposeSettings(), "model": model, "train": settings}
        )
        return Trial(replace(self.study, data=only_replay), recipe)

    def fail(self, reason: str) -> None:
        write_record(
            self.folder / RECORD, {"status": "failed", "error": reason, "settings": self.settings}
        )

    def run(self, report: Report) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # Trials can share a pretraining, and a killed sweep's worker can outlive it by a moment.
        with FileLock(self.folder / ".lock"), threads(self.recipe.resources.cores):
            if not self.finished:
                data, sets = self.study.data.composed(self.recipe), self.study.data.sets
                outcome = run_experiment(self.recipe, data, sets, self._base(), self.folder, report)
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
