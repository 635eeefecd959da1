"""`lab plan`."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import model_validator
from ruamel.yaml import YAML

from lab.config.loading import load, with_changes
from lab.config.reading import Override, validate
from lab.config.recipe import Recipe
from lab.files import PathLike, atomic, destination
from lab.objects import shown
from lab.reporting.results import Results
from lab.studies.plans.evidence import Evidence
from lab.studies.plans.menu import CHOICE, LACKS, Menu
from lab.studies.study_data import StudyData, prepare
from models.errors import InputError
from strategies.section import Positive, Section

CAUTION = 0.25  # share of the way to the top of its interval, at which a recipe is judged
INDIFFERENCE = 0.005  # of the error; within it the cheaper recipe is taken
WORTH_LABELLING = 0.03  # that more data must take off the error to be mentioned
MOST_RECIPES = 4000  # that the law is asked about in full
TRIES = 100


class Goal(Section):
    budget: Positive | None = None
    target_mae: Positive | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.budget is None) == (self.target_mae is None):
            raise ValueError("give either --budget or --target-mae")
        return self


def plan(
    folder: PathLike,
    *overrides: Override,
    budget: float | None = None,
    target_mae: float | None = None,
    to: PathLike | None = None,
) -> dict[str, Any]:
    """The best recipe for `budget` core-hours, or the cheapest for `target_mae` meV/Å.

    It is written as a config. `overrides` change prices, such as `cost.core_hours_per_gpu_hour=10`.
    """
    goal = validate(Goal, {"budget": budget, "target_mae": target_mae}, "plan")
    results = Results.open(folder)
    evidence, base = Evidence(results), _priced(results, overrides)
    stem = f"budget-{budget:g}" if budget else f"mae-{target_mae:g}"
    path = destination(to) if to else results.folder / f"plan-{stem}.yaml"
    with tempfile.TemporaryDirectory(prefix="mlip-lab-") as scratch:
        data = _data(results, base, Path(scratch))
        menu = Menu(evidence, base, list(results.study["config"].get("space", ())), data)
        recipes = _forecast(evidence, menu.recipes())
        at_hand, overall = (
            next(_meeting(goal, own, menu), None) for own in (recipes.filter(lacks=0), recipes)
        )
        if overall is None:
            raise _unmet(goal, recipes)
        answer = _described(at_hand or overall, menu, recipes, path)
        if (
            at_hand
            and overall[LACKS]
            and overall["judged"] < (1 - WORTH_LABELLING) * at_hand["judged"]
        ):
            other = path.with_stem(f"{path.stem}-more-data")
            answer["with_more_data"] = _described(overall, menu, recipes, other)
    return {**goal.model_dump(exclude_none=True), "trials": len(evidence.trials), **answer}


def _priced(results: Results, overrides: tuple[Override, ...]) -> Recipe:
    config = results.study["config"]
    given = {key: value for key, value in config.items() if key in Recipe.model_fields}
    given["seed"] = min(results.table["seed"])
    before, after = load(Recipe, given), load(Recipe, given, overrides)
    if after.model_copy(update={"cost": before.cost}).model_dump() != before.model_dump():
        raise InputError("A plan can change only prices, which are the keys of `cost`.")
    if after.cost.init == "paid" != before.cost.init:
        raise InputError(
            "To pay for init, run the sweep again with cost.init=paid. It trains nothing."
        )
    return after


def _data(results: Results, base: Recipe, scratch: Path) -> StudyData:
    imported = results.folder / "data"
    data = prepare(
        base, results.table["init"].unique().to_list(), imported if imported.is_dir() else scratch
    )
    if data.described_sets()["val"] != results.study["sets"]["val"]:
        raise InputError(f"The data of {results.folder} has changed. Run the sweep again.")
    return data


def _forecast(evidence: Evidence, recipes: pl.DataFrame) -> pl.DataFrame:
    parts = [
        evidence.law.forecast(evidence.design(own)) for own in recipes.iter_slices(MOST_RECIPES)
    ]
    error, low, high = map(np.concatenate, zip(*parts, strict=True))
    judged = error * (high / error) ** CAUTION
    return recipes.with_columns(force_mae=error, low=low, high=high, judged=judged)


def _meeting(goal: Goal, recipes: pl.DataFrame, menu: Menu) -> Iterator[dict[str, Any]]:
    """The best first, by their exact bills."""
    if goal.budget:
        recipes = recipes.filter(pl.col("cost") <= goal.budget)
        grade = (pl.col("judged") / pl.col("judged").min()).log() // INDIFFERENCE
        recipes = recipes.sort(grade, "cost")
    else:
        recipes = recipes.filter(pl.col("force_mae") <= goal.target_mae).sort("cost")
    # If the best all turn out a little too dear, steps down grow longer.
    places = np.unique(np.geomspace(1, max(len(recipes), 1), TRIES).astype(int)) - 1
    for place in places[: len(recipes)].tolist():
        exact = pl.DataFrame([menu.exact(recipes.row(place, named=True))])
        recipe = _forecast(menu.evidence, exact).row(0, named=True)
        if recipe["cost"] <= (goal.budget or np.inf) and recipe["force_mae"] <= (
            goal.target_mae or np.inf
        ):
            yield recipe


def _unmet(goal: Goal, recipes: pl.DataFrame) -> InputError:
    if goal.budget:
        least = recipes["cost"].to_numpy().min()
        return InputError(
            f"The smallest recipe that the sweep tried costs about {least:.3g} core-hours. Raise"
            " the budget, or sweep smaller ones."
        )
    best = recipes.sort("force_mae").row(0, named=True)
    return InputError(
        f"No recipe within reach of these results gets to {goal.target_mae:g} meV/Å: the lowest"
        f" forecast is {best['force_mae']:.3g}, for {best['cost']:.3g} core-hours. Add larger"
        " trials, with more train.steps too."
    )


def _described(
    recipe: dict[str, Any], menu: Menu, recipes: pl.DataFrame, path: Path
) -> dict[str, Any]:
    evidence, changes = menu.evidence, menu.changes(recipe)
    reach = evidence.law.reach(evidence.design(pl.DataFrame([recipe])))
    dearest = evidence.trials["cost"].to_numpy().max()
    with atomic(path) as partial:
        config = with_changes(menu.base, changes).model_dump(mode="json", exclude_unset=True)
        YAML().dump(config, text := io.StringIO())
        partial.write_text(shown(text.getvalue()), "utf-8")
    return {
        "config": shown(path),
        "recipe": changes,
        "force_mae": recipe["force_mae"],
        "interval": [recipe["low"], recipe["high"]],
        **{name: recipe[name] for name in ("cost", "label_core_hours", "training_core_hours")},
        "lacks": {menu.scale: int(recipe[LACKS])} if recipe[LACKS] else {},
        "extrapolation": {
            "cost": float(recipe["cost"] / dearest),
            **{name: float(times[0]) for name, times in reach.items() if times[0] != 1},
        },
        "next": [step for knob in evidence.amounts if (step := _step(knob, recipe, menu, recipes))],
    }


def _step(
    knob: str, recipe: dict[str, Any], menu: Menu, recipes: pl.DataFrame
) -> dict[str, Any] | None:
    """What about half as much again of one knob would buy. None if there is no more of it."""
    same = [pl.col(k) == recipe[k] for k in (CHOICE, *menu.evidence.amounts) if k != knob]
    line = recipes.filter(*same, pl.col(knob) >= recipe[knob]).sort(knob)
    if len(line) < 2:
        return None
    here, more = line.row(0, named=True), line[1:].sort((pl.col(knob) - 1.5 * recipe[knob]).abs())
    there = more.row(0, named=True)
    hours, gain = there["cost"] - here["cost"], here["force_mae"] - there["force_mae"]
    return {
        "knob": knob,
        "to": int(there[knob]),
        "core_hours": hours,
        "gain": gain,
        "gain_per_core_hour": gain / hours if hours > 0 else None,
    }
