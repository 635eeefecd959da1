"""Which trial runs next, and the results so far.

Finished trials are found on disk and never run again.
"""

import logging
from collections import deque
from statistics import fmean
from typing import Any

from lab.cluster.tune import CRASHED, Job
from lab.config.recipe import PRETRAIN
from lab.config.sweep import Sweep
from lab.files import remove
from lab.reporting.results import write_table
from lab.reporting.text import number, recipe_name
from lab.studies.clock import duration
from lab.studies.early_stopping import Rival, write_rivals
from lab.studies.rows import compute_cost, result_row
from lab.studies.searches import Point, Search
from lab.studies.trial import RECORD, Study, Trial

log = logging.getLogger(__name__)


class SweepSchedule:
    def __init__(self, study: Study, config: Sweep, search: Search) -> None:
        self.study, self.search = study, search
        self.seeds, self.total = config.all_seeds, config.n_points * len(config.all_seeds)
        self.rows: dict[str, dict[str, Any] | None] = {}  # by trial, in the search's order
        self.waiting: deque[Job] = deque()
        self.open_points: list[tuple[Point, list[str]]] = []
        self.searched, self.stops_early = False, config.search.stop_early
        self.cap, self.underway, self.steps = config.search.core_hours, set[str](), dict[str, int]()
        self.pretrainings: dict[str, float] = {}  # what each cost; no row has that
        self.rivals: list[Rival] = []
        self.n_running = self.most_running = 0
        # A grid's points are all known, so its table is whole from the start.
        while not self.searched and (config.is_grid or not self.waiting):
            self._take_point()
        self._write()
        if done := len(self.ended):
            log.info("%d of %d trials have finished before.", done, self.total)

    @property
    def ended(self) -> list[dict[str, Any]]:
        return [row for row in self.rows.values() if row]

    @property
    def exhausted(self) -> bool:
        return self.searched and not self.waiting

    def next_job(self) -> Job | None:
        while not self.waiting and not self.searched:
            self._take_point()
        if not self.waiting or not self._may_start(self.waiting[0]):
            return None
        self.n_running += 1
        self.most_running = max(self.most_running, self.n_running)
        return self.waiting.popleft()

    def _may_start(self, job: Job) -> bool:
        """A point starts only if the cap covers all its seeds, and all that is running."""
        if self.cap is None or job.key in self.underway:
            return True
        siblings = next(keys for _, keys in self.open_points if job.key in keys)
        self.underway &= {key for key, row in self.rows.items() if not row}
        unfinished = {key for key in siblings if not self.rows[key]}
        trained = [row for row in self.ended if not row["error"]]
        costs = [compute_cost(row, self.study.base.cost) for row in trained]
        whole = [
            c / row["train.steps"]
            for c, row in zip(costs, trained, strict=True)
            if row["status"] == "ok" and row["train.steps"]
        ]
        costs += self.pretrainings.values()
        expected = fmean(whole or [0]) * sum(self.steps[key] for key in self.underway | unfinished)
        if sum(costs) + expected <= self.cap and (whole or not self.underway):
            self.underway |= unfinished
            return True
        if not self.n_running:
            log.warning(
                "Training has taken %.3g core-hours, and the next recipe would pass"
                " search.core_hours. Raise it to go on.",
                sum(costs),
            )
            self.searched = True
            self.waiting.clear()
        return False

    def job_ended(self, job: Job, crashed: bool) -> None:
        trial = self.study.trial(job.settings)
        trial.refresh()
        if not trial.status and (crashed or not trial.record):
            trial.fail(CRASHED)
        row = self._enter(trial)
        self._write()
        self._tell()
        self.n_running -= 1
        outcome = (
            f"failed: {row['error']}"
            if row["error"]
            else f"val force MAE {number(row['val_force_mae'])} meV/Å"
            + ", stopped early" * (row["status"] == "stopped")
        )
        seconds = [row["trial_seconds"] for row in self.ended if row["status"] == "ok"]
        done, pace = len(self.ended), fmean(seconds or [0]) / self.most_running
        log.info(
            "[%d/%d] %s: %s. About %s left.",
            done,
            self.total,
            job.name,
            outcome,
            duration(pace * (self.total - done)),
        )

    def _take_point(self) -> None:
        point = self.search.ask()
        if point is None:
            self.searched = True
            return
        keys = []
        for seed in self.seeds:
            trial = self.study.trial(changes := {**point, "seed": seed})
            keys.append(trial.key)
            if trial.key in self.rows:  # another spelling of the same settings
                self.total -= 1
            elif trial.finished or (trial.status and self.stops_early):
                self._enter(trial)
            else:
                remove(trial.folder / RECORD)  # a failed trial gets another go
                self.rows[trial.key], self.steps[trial.key] = None, trial.recipe.train.steps
                self.waiting.append(Job(trial.key, recipe_name(changes, list(changes)), changes))
        self.open_points.append((point, keys))
        self._tell()

    def _enter(self, trial: Trial) -> dict[str, Any]:
        self.rows[trial.key] = row = result_row(trial)
        if trial.recipe.init == PRETRAIN and not row["error"]:
            measured = ((earlier := trial.pretraining()).record or {})["measured"]
            self.pretrainings[earlier.key] = compute_cost(measured, trial.recipe.cost)
        if self.stops_early and row["status"] == "ok":
            errors = [check["val_force_mae"] for check in (trial.record or {})["history"]]
            self.rivals.append(Rival(trial.recipe.seed, row["cost"], errors))
        return row

    def _tell(self) -> None:
        """The search hears of validation errors only."""
        for point, keys in [
            entry for entry in self.open_points if all(self.rows[key] for key in entry[1])
        ]:
            self.open_points.remove((point, keys))
            rows = [row for key in keys if (row := self.rows[key]) and not row["error"]]
            errors = [
                row["val_energy_mae"] if row["val_force_mae"] is None else row["val_force_mae"]
                for row in rows
            ]
            self.search.tell(
                point, (fmean(row["cost"] for row in rows), fmean(errors)) if rows else None
            )

    def _write(self) -> None:
        if self.stops_early:
            write_rivals(self.study.folder, self.rivals)
        if self.ended:
            write_table(self.ended, self.study.folder)
