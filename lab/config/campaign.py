"""A campaign: a recipe, and how to get more data for it. docs/campaigns.md has each setting."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from lab.config.loading import anchor_recipe, override_setting
from lab.config.oracle_paths import anchor_oracle
from lab.config.proposal import anchor_proposal
from lab.config.reading import SHIPPED, Config, Override, Raw, anchored, assign, gather, validate
from lab.config.recipe import DataSettings, HeldOut, Source, Split, TrainSettings
from lab.config.selection import SelectSettings
from lab.config.sweep import Sweep
from strategies.samplers.registry import AnySampler
from strategies.section import Amount, Count, Listed, Many, Positive, Section, Several, Whole
from strategies.selection.registry import RANDOM
from strategies.systems.registry import AnyBuilder

OracleSettings = str | dict[str, Any]
STEPS = 1000  # of each round, as each starts from the last
ROUNDS = 5  # where no way to stop is given
PLATEAU = 3  # where no number of rounds is given


class StartingData(DataSettings):
    train: Listed[Source] = []
    val: HeldOut | None = None  # type: ignore[assignment]  # None: the yardstick is labelled

    @property
    def held_out_files(self) -> list[Source]:
        return [s for given in self.held_out.values() if isinstance(given, list) for s in given]


class Yardstick(Section):
    frames: Many = 40
    systems: Listed[AnyBuilder] = []  # each of these three is the campaign's own if omitted
    samplers: Listed[AnySampler] | None = None
    potential: OracleSettings | None = None


class Stability(Section):
    walkers: Many = 4
    steps: Whole = 250
    temperature: Amount | None = None  # K; None: that of the hottest MD sampler, or 300


class Cheap(Section):
    oracle: OracleSettings
    per_round: Many


class Stop(Section):
    core_hours: Positive | None = None
    rounds: Whole | None = None
    force_mae: Positive | None = None
    plateau: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _some_end(cls, value: Any) -> Any:
        if not isinstance(value, dict | None):
            return value
        given = {key: limit for key, limit in (value or {}).items() if limit is not None}
        if "rounds" in given:
            return given
        return {"plateau": PLATEAU, **given} if given else {"rounds": ROUNDS}


class Campaign(Sweep):
    swept: ClassVar[tuple[str, ...]] = (*Sweep.swept, "select", "samplers", "cheap", "warm_start")

    data: StartingData = StartingData()
    train: TrainSettings = TrainSettings(steps=STEPS)
    systems: Several[AnyBuilder]
    samplers: Listed[AnySampler] = []
    potential: OracleSettings | None = None  # that moves the walkers until there is a model
    at_once: Count = 64
    oracle: OracleSettings
    cheap: Cheap | None = None
    select: SelectSettings = SelectSettings()
    exclude: Listed[str] = []
    warm_start: bool = True
    yardstick: Yardstick = Yardstick()
    stability: Stability = Stability()
    stop: Stop = Stop.model_validate({})
    baseline: Literal["random", "none"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _fewer_steps(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(train := value.get("train") or {}, dict):
            return {**value, "train": {"steps": STEPS, **train}}
        return value

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        for name, given in self.data.held_out.items():
            if isinstance(given, Split) and given.source == "train" and not self.data.train:
                raise ValueError(
                    f"data: '{name}' is a split, but there is no data.train to split. Give a file,"
                    " or leave it out and the campaign labels a yardstick"
                )
        own = self.yardstick
        if self.data.val is None and not (self.samplers or own.samplers or own.systems):
            raise ValueError(
                "with no samplers the systems are the pool, and cannot be the yardstick too. Set"
                " data.val or yardstick.systems"
            )
        if self.compose.selector != RANDOM:
            raise ValueError("compose.selector is for sweeps; a campaign has select.method")
        if self.search.stop_early or self.search.core_hours:
            raise ValueError(
                "search.stop_early and .core_hours are for recipes; a campaign has `stop`"
            )
        if self.train.target != "total":
            raise ValueError("a campaign labels single structures, so train.target must be total")
        return self

    @property
    def arms(self) -> dict[str, str]:
        """Each one's selector."""
        return {"active": self.select.method} | (
            {RANDOM: RANDOM} if self.baseline == RANDOM else {}
        )

    def changed(self, changes: Mapping[str, Any]) -> "Campaign":
        """One campaign of a sweep."""
        raw = self.model_dump(exclude={"space", "search", "seeds"}, exclude_unset=True)
        for key, value in changes.items():
            assign(raw, key, copy.deepcopy(value))
        return validate(Campaign, raw, "space")


def load_campaign(config: Config, overrides: Iterable[Override]) -> Campaign:
    raw, place = gather(config, overrides, SHIPPED / "campaigns", _anchor, _override)
    campaign = validate(Campaign, raw, place)
    for key, axis in campaign.space.items():
        for value in axis.values:
            campaign.changed({key: value})
    return campaign


def _override(raw: Raw, key: str, value: Any) -> None:
    """`oracle.cores=8` must work on `oracle: gpaw` too."""
    section, _, rest = key.partition(".")
    if rest and section in ("oracle", "select") and isinstance(given := raw.get(section), str):
        raw[section] = {"name" if section == "oracle" else "method": given}
    override_setting(raw, key, value)


def _anchor(raw: Raw, folder: Path) -> None:
    anchor_recipe(raw, folder)
    for section in (raw, raw.get("yardstick"), raw.get("cheap")):
        if isinstance(section, dict):
            anchor_proposal(section, folder)
            if "oracle" in section:
                section["oracle"] = anchor_oracle(section["oracle"], folder)
    if isinstance(select := raw.get("select"), dict) and "target" in select:
        select["target"] = anchored(select["target"], folder)
