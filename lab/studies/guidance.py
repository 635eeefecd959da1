"""Draws points of a space, and picks the one to try next, knowing what its labels cost."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from lab.config.sweep import MAX_TRIALS, Axis, Sweep
from lab.cost.surrogate import most_promising
from lab.data.frame import Array
from lab.reporting.dashboards import as_text, distribution_of

Point = dict[str, Any]
Bill = Callable[[Point], float]  # core-hours of labels
CANDIDATES, NEW_BILLS = 200, 40  # for each pick
FIRST_POINTS = 4  # that are spread out, before there is anything to fit


class Guide:
    def __init__(self, config: Sweep, bill: Bill) -> None:
        self.config, self.bill, self.bills = config, bill, dict[str, float]()

    def _bill_of(self, point: Point) -> float:
        if (name := _composition(point)) not in self.bills:
            self.bills[name] = self.bill(point)
        return self.bills[name]

    def _candidates(self, asked: Collection[str]) -> list[Point]:
        """A bill takes a pass over the catalogue, so only some are new each time."""
        seed, most = (
            self.config.search.seed * MAX_TRIALS + len(asked),
            len(self.bills) + NEW_BILLS,
        )
        candidates = []
        for point in drawn_points(self.config, CANDIDATES, seed % 2**32):
            is_cheap = len(self.bills) < most or _composition(point) in self.bills
            if as_text(point) not in asked and is_cheap:
                self._bill_of(point)
                candidates.append(point)
        return candidates

    def best(
        self, asked: Collection[str], outcomes: Mapping[str, tuple[float, float] | None]
    ) -> Point | None:
        """Points go by their text. Those that are asked and have no outcome are running."""
        if not (candidates := self._candidates(asked)):
            return None
        ended = {name: outcome for name, outcome in outcomes.items() if outcome}
        running = [name for name in asked if name not in outcomes]
        points = [*map(json.loads, [*ended, *running]), *candidates]
        bills, first = np.array(list(map(self._bill_of, points))), len(ended) + len(running)
        settings = np.column_stack(
            [_placed(axis, [p[key] for p in points]) for key, axis in self.config.space.items()]
        )
        if len(ended) >= FIRST_POINTS - 1 and first >= FIRST_POINTS:
            return candidates[
                most_promising(settings, bills, np.array(list(ended.values())), len(running))
            ]
        places = np.column_stack([settings, 2 * rankdata(bills) / len(bills)])
        gaps = cdist(places[first:], places[:first]).min(axis=1) if first else -bills
        return candidates[int(gaps.argmax())]


def _composition(point: Point) -> str:
    return as_text({k: v for k, v in point.items() if k.startswith(("compose", "train.target"))})


def _placed(axis: Axis, values: list[Any]) -> Array:
    """[points, columns] from 0 to 1. Listed numbers go by their rank, with `all` the highest."""
    if axis.kind != "choice":
        own, ends = (
            np.log(x) if axis.kind == "loguniform" else np.array(x) for x in (values, axis.values)
        )
        return np.asarray((own - ends[0]) / (ends[1] - ends[0]))[:, None]
    sizes = [np.inf if value in (None, "all") else value for value in axis.values]
    places = [axis.values.index(value) for value in values]
    if all(isinstance(size, int | float) for size in sizes):
        return np.asarray((rankdata(sizes) - 1) / max(len(sizes) - 1, 1))[places, None]
    return np.eye(len(sizes))[places] / 2**0.5


def asked_of(study: Any, config: Sweep) -> tuple[Any, Point]:
    space = config.space
    trial = study.ask({key: distribution_of(axis) for key, axis in space.items()})
    values = trial.params.items()
    return trial, {key: json.loads(v) if space[key].kind == "choice" else v for key, v in values}


def drawn_points(config: Sweep, count: int, seed: int) -> list[Point]:
    """At random, and distinct. Fewer if the space is small."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    points = (asked_of(study, config)[1] for _ in range(2 * count + 10))
    return list({as_text(point): point for point in points}.values())[:count]
