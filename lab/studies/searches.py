"""Ways through a space. Each hands out points, and hears what they cost and scored."""

from collections import deque
from pathlib import Path
from typing import Protocol

from lab.config.sweep import Sweep
from lab.files import digest, read_record, write_record
from lab.reporting.dashboards import SearchLog, as_params, as_text
from lab.studies.guidance import Bill, Guide, Point, asked_of

PATIENCE = 10  # repeated suggestions before drawing at random


class Search(Protocol):
    def ask(self) -> Point | None:
        """None once all points are out."""

    def tell(self, point: Point, outcome: tuple[float, float] | None) -> None:
        """Mean cost and validation error; None if every seed failed."""


class GridSearch:
    def __init__(self, config: Sweep) -> None:
        self.waiting = deque(config.grid())

    def ask(self) -> Point | None:
        return self.waiting.popleft() if self.waiting else None

    def tell(self, point: Point, outcome: tuple[float, float] | None) -> None:
        pass


class OptunaSearch:
    """Over cost and validation error: by a surrogate that knows each point's `bill`, or by TPE.

    Points are written down as they are asked, and come first on a rerun.
    """

    def __init__(self, config: Sweep, journal: Path, bill: Bill | None = None) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.config, self.journal = config, journal
        self.recorded: list[Point] = read_record(journal)["points"] if journal.exists() else []
        seed = (config.search.seed + len(self.recorded)) % 2**32
        self.guided = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=max(4, min(10, config.n_points // 3))
        )
        self.random = optuna.samplers.RandomSampler(seed)
        self.study = optuna.create_study(directions=["minimize", "minimize"])
        self.states = optuna.trial.TrialState
        self.asked: dict[str, optuna.Trial] = {}
        self.guide = bill and Guide(config, bill)
        self.outcomes: dict[str, tuple[float, float] | None] = {}
        for point in self.recorded:
            if all(axis.holds(point[key]) for key, axis in config.space.items()):
                self.study.enqueue_trial(as_params(point, config.space))

    def ask(self) -> Point | None:
        repeats = 0
        while len(self.asked) < self.config.n_points:
            self.study.sampler = self.guided if repeats < PATIENCE else self.random
            waiting = self.study.get_trials(False, [self.states.WAITING])
            guide = None if waiting or repeats else self.guide
            if guide and (best := guide.best(self.asked, self.outcomes)):
                self.study.enqueue_trial(as_params(best, self.config.space))
            trial, point = asked_of(self.study, self.config)
            if as_text(point) not in self.asked:
                self.asked[as_text(point)] = trial
                if point not in self.recorded:
                    self.recorded.append(point)
                    write_record(self.journal, {"points": self.recorded})
                return point
            self.study.tell(trial, state=self.states.FAIL)  # which samplers ignore
            repeats += 1
        return None

    def tell(self, point: Point, outcome: tuple[float, float] | None) -> None:
        self.outcomes[name := as_text(point)] = outcome
        self.study.tell(self.asked[name], outcome, state=None if outcome else self.states.FAIL)


class LoggedSearch:
    def __init__(self, search: Search, log: SearchLog) -> None:
        self.ask, self._search, self._log = search.ask, search, log

    def tell(self, point: Point, outcome: tuple[float, float] | None) -> None:
        self._search.tell(point, outcome)
        self._log.add(point, outcome)


def search_for(config: Sweep, folder: Path, data: str, bill: Bill | None = None) -> Search:
    """`data` names what the points are scored on."""
    journal = folder / f"search-{digest([sorted(config.space), config.search.seed, data])}.json"
    search = GridSearch(config) if config.is_grid else OptunaSearch(config, journal, bill)
    return LoggedSearch(search, SearchLog(folder, config.space))


def extremes(config: Sweep) -> list[Point]:
    """Each listed value and bound, beside the first of the others."""
    first = {key: axis.values[0] for key, axis in config.space.items()}
    points = [first | {key: value} for key, axis in config.space.items() for value in axis.values]
    return points or [first]
