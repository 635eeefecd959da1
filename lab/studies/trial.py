"""A trial's identity and record, which decide whether it has to run."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from lab.config.loading import with_changes
from lab.config.recipe import PRETRAIN, ComposeSettings, Recipe, TrainSettings
from lab.config.selection import SelectSettings
from lab.files import digest, read_record, write_record
from lab.model_files.foundation import FOUNDATION_MODELS
from lab.objects import fetch
from lab.reporting.results import TRIALS
from lab.studies.study_data import StudyData
from lab.training.training_data import TrainingData
from strategies.selection.registry import COMMITTEE, RANDOM

NUMERICS = 2  # raise it with any change that makes the same settings train another model
RECORD, CHOICE = "trial.json", "choice.json"
RANDOM_FRAMES = 20  # up to which there is no model yet to choose with
SCOUT_SPEEDUP = 3
SCOUTING = "train_core_hours", "train_gpu_hours", "selection_core_hours"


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

    @property
    def inputs(self) -> set[Path]:
        """What trials read."""
        models = {init.path for name, init in self.inits.items() if name not in FOUNDATION_MODELS}
        return models | {store.path for store in self.data.library.stores.values()}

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
    def status(self) -> str | None:
        """`ok` or `stopped`, if it has a model."""
        status = (self.record or {}).get("status")
        return status if status != "failed" and (self.folder / "model").is_dir() else None

    @property
    def finished(self) -> bool:
        return self.status == "ok"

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

    def helpers(self) -> list["Trial"]:
        return [*self.scouts(), *([self.pretraining()] if self.recipe.init == PRETRAIN else ())]

    def composed(self) -> TrainingData:
        """With a selector, the trial must have begun."""
        data = self.study.data.composed(self.recipe)
        if not self.scouts():
            return data
        chosen = read_record(self.choice)["frames"]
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
        spent.update(selection_core_hours=read_record(self.choice)["core_hours"])
        for scout in scouts:
            spent.update({name: (scout.record or {})["measured"].get(name, 0) for name in SCOUTING})
        return dict(spent)

    @property
    def choice(self) -> Path:
        return replace(self, member=0).folder / CHOICE

    def refresh(self) -> None:
        """Takes in what other nodes have written of it, and of the trials that it builds on."""
        fetch(self.folder)
        for scout in self.scouts()[1:]:  # the members of a committee have the same scouts
            fetch(scout.folder)
        for scout in self.scouts()[:1]:
            scout.refresh()
        if self.recipe.init == PRETRAIN:
            self.pretraining().refresh()

    def fail(self, reason: str) -> None:
        write_record(
            self.folder / RECORD, {"status": "failed", "error": reason, "settings": self.settings}
        )
