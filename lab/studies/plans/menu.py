"""The recipes that a plan chooses from, each with what it would realise and cost."""

from functools import cache, reduce
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from lab.config.loading import with_changes
from lab.config.recipe import PRETRAIN, Recipe
from lab.files import read_record
from lab.objects import fetch, located
from lab.studies.plans.evidence import (
    CAP,
    FRAMES,
    REALISED,
    REPLAYED,
    SLABS,
    SYSTEMS,
    TRAINED,
    Evidence,
)
from lab.studies.rows import compute_cost, realised
from lab.studies.study_data import StudyData
from lab.studies.trial import RECORD
from strategies.composition import SYSTEM, without_clean_slabs

FARTHEST = {SLABS: 64, CAP: 64, TRAINED: 4}  # times the largest that was tried
RUNGS = {SLABS: 48, CAP: 96, SYSTEMS: 5, FRAMES: 10, REPLAYED: 6, TRAINED: 7}
MEASURED_RUNGS = 5  # of the knob whose bills are interpolated
BEST_OTHERS = 3  # combinations of the other settings
CHOICE, LACKS = "choice", "lacks"


class Menu:
    def __init__(self, evidence: Evidence, base: Recipe, space: list[str], data: StudyData) -> None:
        self.evidence, self.base, self.data = evidence, base, data
        # More of this one means more of the same, so it can be planned beyond the data at hand.
        self.scale = next((knob for knob in (CAP, SLABS) if knob in evidence.amounts), None)
        self.choices = self._best_others([key for key in space if key not in evidence.amounts])
        self._composed = cache(self._compose)
        each = [self._limits(changes) for changes, _ in self.choices]
        self.limits = {knob: min(own[knob] for own in each) for knob in each[0]}

    def _limits(self, changes: dict[str, Any]) -> dict[str, int]:
        """The most of each amount that the data has, after the shares in `kinds`."""
        unlimited = dict.fromkeys((SLABS, SYSTEMS, FRAMES, CAP))
        pool = self.data.chosen(with_changes(self.base, changes | unlimited))
        on_slabs = without_clean_slabs(pool).drop_nulls("slab_id").group_by("slab_id")
        systems = on_slabs.agg(pl.struct(SYSTEM).n_unique()).to_series(1)
        return {
            SLABS: len(systems),
            SYSTEMS: int(systems.to_numpy().max(initial=1)),
            FRAMES: int(pool.group_by(SYSTEM).len()["len"].to_numpy().max()),
            CAP: len(pool),
            REPLAYED: len(self.data.replay),
        }

    def _best_others(self, keys: list[str]) -> list[tuple[dict[str, Any], pl.DataFrame]]:
        """Each as changes to the recipe, with the trials that had it."""
        trials, others = self.evidence.trials, self.evidence.others
        groups = trials.partition_by(others) if others else [trials]
        design = self.evidence.design(pl.concat(group.head(1) for group in groups))
        alike = {
            name: np.full_like(values, values.max()) for name, values in design.factors.items()
        }
        errors = self.evidence.law.draws(design._replace(factors=alike)).mean(axis=0)
        choices = []
        for group in (groups[place] for place in np.argsort(errors)[:BEST_OTHERS]):
            settings = read_record(fetch(located(group["path"][0]) / RECORD))["settings"]
            settings["init"] = group["init"][0]
            choices.append(({key: _under(settings, key) for key in keys}, group))
        return choices

    def ladder(self, knob: str, rungs: int, beyond_data: bool) -> list[int]:
        tried = self.evidence.trials[REALISED.get(knob, knob)].cast(pl.Int64)
        tried = tried.fill_null(self.limits.get(knob, 0))
        top = FARTHEST.get(knob, 4) * int(tried.to_numpy().max())
        limit = min(top, self.limits.get(knob, top))
        low, top = max(int(tried.to_numpy().min()), 1), top if beyond_data else limit
        values = {*np.geomspace(min(low, top), top, rungs).round().astype(int).tolist(), limit}
        return sorted(values | set(tried.clip(0, top)) if tried.n_unique() <= rungs else values)

    def recipes(self) -> pl.DataFrame:
        """Bills along the scale are interpolated. `exact` gives the true one."""
        amounts, scale = self.evidence.amounts, self.scale
        listed = [knob for knob in amounts if knob not in (scale, REPLAYED, TRAINED)]
        ladders = [self.ladder(knob, min(RUNGS[knob], 10), False) for knob in listed]
        parts = []
        for choice, *values in product(range(len(self.choices)), *ladders):
            fixed = dict(zip(listed, values, strict=True))
            rows = (
                self._along_scale(choice, fixed)
                if scale
                else pl.DataFrame([self._composed(choice, **fixed) | {LACKS: 0}])
            )
            parts.append(
                rows.cast(pl.Float64).with_columns(
                    pl.lit(v).alias(k) for k, v in {CHOICE: choice, **fixed}.items()
                )
            )
        recipes = pl.concat(parts)
        for knob in {REPLAYED, TRAINED} & set(amounts):
            values = self.ladder(knob, RUNGS[knob], False)
            recipes = recipes.join(pl.DataFrame({knob: values}), how="cross")
        return self._billed(recipes)

    def _along_scale(self, choice: int, fixed: dict[str, int]) -> pl.DataFrame:
        scale = str(self.scale)
        limit, can_grow = self.limits[scale], True
        if scale == CAP:  # the other knobs leave fewer frames, and no more if they count the slabs
            limit = int(self._composed(choice, **fixed, **{CAP: None})["n_train_frames"])
            can_grow = not (SLABS in fixed or self.base.compose.n_slabs)
        known = sorted({min(n, limit) for n in self.ladder(scale, MEASURED_RUNGS, False)})
        known = sorted({max(known[0] - 1, 1), *known}) if len(known) < 2 else known
        measured = pl.DataFrame([self._composed(choice, **fixed, **{scale: n}) for n in known])
        dense = self.ladder(scale, RUNGS[scale], False) + self.ladder(scale, RUNGS[scale], True)
        wanted = np.unique([known[-1], *(n for n in dense if can_grow or n <= limit)])
        columns = {}
        for column in measured.cast(pl.Float64):
            slope = (column[-1] - column[0]) / max(known[-1] - known[0], 1)
            beyond = slope * (wanted - known[-1]).clip(0)
            columns[column.name] = np.interp(wanted, known, column) + beyond
        return pl.DataFrame({**columns, scale: wanted, LACKS: (wanted - limit).clip(0)})

    def _compose(self, choice: int, **amounts: int | None) -> dict[str, float]:
        recipe = with_changes(self.base, {**self.choices[choice][0], **amounts})
        own = realised(recipe, self.data, self.data.chosen(recipe))
        return {name: float(value) for name, value in own.items()}

    def exact(self, recipe: dict[str, Any]) -> dict[str, Any]:
        """With the composition that the plan's seed draws, if the data at hand has it."""
        if recipe[LACKS]:
            return recipe
        amounts = {k: int(recipe[k]) for k in self.evidence.amounts if k not in (REPLAYED, TRAINED)}
        own = {k: recipe[k] for k in (CHOICE, LACKS, *self.evidence.amounts)}
        composed = self._composed(recipe[CHOICE], **amounts)
        return self._billed(pl.DataFrame([own | composed])).row(0, named=True)

    def changes(self, recipe: dict[str, Any]) -> dict[str, Any]:
        amounts = {knob: int(recipe[knob]) for knob in self.evidence.amounts}
        return self.choices[recipe[CHOICE]][0] | amounts

    def _billed(self, recipes: pl.DataFrame) -> pl.DataFrame:
        """Training costs what a step of the trials did."""
        prices, evidence, facts = self.base.cost, self.evidence, []
        hours = self.data.replay["core_hours"].to_numpy()
        replayed = float(hours.mean()) if prices.replay == "paid" and len(hours) else 0.0
        for choice, (_, trials) in enumerate(self.choices):
            rows = trials.to_dicts()
            each = [compute_cost(row, prices) / row[TRAINED] for row in rows]
            given = [*evidence.others, *{TRAINED} - set(evidence.amounts), "n_replay_frames"]
            is_paid = prices.init == "paid"
            fixed = [row["selection_core_hours"] + is_paid * row["init_core_hours"] for row in rows]
            facts.append(
                trials.head(1).select(
                    *given,
                    choice=pl.lit(choice, pl.Int64),
                    per_step=pl.lit(float(np.median(each))),
                    fixed=pl.lit(float(np.median(fixed))),
                    # A pretraining that is paid for has paid for all the replay data.
                    per_replayed=pl.lit(
                        0.0 if is_paid and rows[0]["init"] == PRETRAIN else replayed
                    ),
                )
            )
        recipes = recipes.cast({CHOICE: pl.Int64}).join(pl.concat(facts), on=CHOICE)
        if REPLAYED in evidence.amounts:
            recipes = recipes.with_columns(n_replay_frames=pl.col(REPLAYED))
        training = pl.col("per_step") * pl.col(TRAINED)
        rest = pl.col("fixed") + pl.col("per_replayed") * pl.col("n_replay_frames")
        return recipes.with_columns(
            training_core_hours=training,
            cost=pl.col("label_core_hours") + training + rest,
        )


def _under(settings: dict[str, Any], key: str) -> Any:
    return reduce(
        lambda own, part: own[int(part) if isinstance(own, list) else part],
        key.split("."),
        settings,
    )
