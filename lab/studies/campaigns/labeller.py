"""Buys one oracle's labels for a campaign, within its budget, and leaves slow ones running."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import median

import polars as pl

from lab.cluster.session import ray_session
from lab.cluster.site import Site
from lab.cluster.tasks import TaskPool
from lab.data.catalogue import SCHEMA, describe
from lab.data.frame import Frame
from lab.data.journal import Journal
from lab.data.store import Store
from lab.oracles.keys import structure_key
from lab.oracles.ledger import Ledger
from lab.oracles.oracle import Oracle
from lab.oracles.steps import Start
from lab.oracles.task import CALCULATIONS, Job, Receipt, Task, run_task
from lab.studies.campaigns.tariff import Tariff
from lab.studies.labelling import HOPELESS, Tally, hopeless, labelling_pool

PATIENCE = 3.0  # times a usual label's duration, to wait for the last ones
LEAST_PATIENCE = 15.0  # seconds; a worker may take that long to start


def key_of(frame: Frame) -> str:
    return str(frame.info["label_key"])


def _timed(job: Job, task: Task) -> tuple[str, list[Receipt], float]:
    began, key = time.monotonic(), key_of(task.start.frame)
    return key, run_task(job, task), time.monotonic() - began


class Labeller:
    """The store's journal must not be folded while it lives."""

    def __init__(
        self,
        oracle: Oracle,
        store: Path,
        tariff: Tariff,
        stack: ExitStack,
        site: Site,
        is_swept: bool,
    ) -> None:
        """A campaign that `is_swept` on one machine labels on its own trial's cores."""
        self.oracle, self.tariff, self._stack, self._site = oracle, tariff, stack, site
        self.job = Job.of(oracle, store)
        self._is_local = self.job.queue or (is_swept and not site.needs)
        self._ledger = Ledger(Store(store), oracle, self.job)
        self.tally = Tally(has_worked=self._ledger.has_worked)
        self.labels: dict[str, Frame] = {}  # by key, rejected ones too
        self.open: dict[str, Frame] = {}  # running, or in the user's queue
        self._attempts: set[tuple[str, float | None, int]] = set()  # key, core-seconds, atoms
        self._durations: list[float] = []

    @cached_property
    def _pool(self) -> TaskPool[Task, tuple[str, list[Receipt], float]]:
        self._stack.enter_context(ray_session())
        return self._stack.enter_context(
            labelling_pool(_timed, self.job, self.oracle, self._site.storage)
        )

    def addressed(self, frame: Frame) -> Frame:
        key = structure_key(frame, self.job.method)
        return replace(frame, info={**frame.info, "fidelity": self.job.fidelity, "label_key": key})

    def estimate(self, frame: Frame) -> float:
        """Core-hours."""
        return self.tariff.core_hours(len(frame.numbers))

    @property
    def is_priced(self) -> bool:
        """Whether there is ground for an estimate, or no way to get any."""
        return self.tariff.is_known or self.job.queue

    @property
    def bill(self) -> dict[str, float]:
        """Core-hours of each calculation: spent, failed ones too, or reserved if it is open."""
        spent = {
            f"{key} {seconds}": self.tariff.core_hours(atoms) if seconds is None else seconds / 3600
            for key, seconds, atoms in self._attempts
        }
        return spent | {key: self.estimate(frame) for key, frame in self.open.items()}

    @property
    def awaited(self) -> list[Path]:
        return [self._folder(key) for key in self.open] if self.job.queue else []

    def recall(self, frames: Iterable[Frame]) -> list[Frame]:
        """Takes note of the labels that are there, and returns the frames that still need one."""
        own = {key_of(f): f for f in frames if f.info["fidelity"] == self.job.fidelity}
        journal = Journal(self.job.store)
        unknown = [frame for key, frame in own.items() if key not in self.labels]
        found = (
            next(iter(journal.find(key_of(frame))), None) or self._ledger.recall(frame, {})
            for frame in unknown
        )
        self._note([label for label in found if label])
        self._bill(self._ledger.store.catalogue.filter(pl.col("label_key").is_in(list(own))))
        missing = [frame for frame in unknown if key_of(frame) not in self.labels]
        if self.job.queue:
            self.open |= {key_of(f): f for f in missing if self._folder(key_of(f)).exists()}
        return missing

    def obtain(self, frames: Iterable[Frame], quorum: float, left: Callable[[], float]) -> bool:
        """Starts each label that the core-hours `left` cover. False if too few have come in."""
        missing = self.recall(frames := list(frames))
        waiting = deque(f for f in missing if self.job.queue or key_of(f) not in self.open)
        is_local = self._is_local
        while waiting:
            if not is_local and self.open and not (self.is_priced and self._pool.has_room):
                self._collect()
                continue
            frame = waiting.popleft()
            needed = self.estimate(frame) if self.is_priced else 0.0
            if key_of(frame) in self.open or needed <= left():
                self.open[key_of(frame)] = frame
                self._start(frame)
        asked = {key_of(frame) for frame in frames} & {*self.open, *self.labels}
        while not is_local and (late := asked & set(self.open)):
            usual = median(self._durations or [0.0])
            may_go_on = len(late) <= (1 - quorum) * len(asked)
            if not self._collect(max(LEAST_PATIENCE, PATIENCE * usual) if may_go_on else None):
                break
        if self.tally.errors and not self.tally.has_worked:
            raise hopeless(self.tally, self.oracle, self.job.store)
        return len(asked & set(self.open)) <= (1 - quorum) * len(asked) + 1e-9

    def finish(self) -> None:
        """Takes in what the user's queue has finished, or waits for what is running."""
        for frame in list(self.open.values()) if self.job.queue else ():
            self._start(frame)
        while self.open and not self.job.queue:
            self._collect()

    def _folder(self, key: str) -> Path:
        return self.job.store / CALCULATIONS / key

    def _start(self, frame: Frame) -> None:
        # To a teacher model, a fidelity would be a request.
        bare = replace(frame, info={k: v for k, v in frame.info.items() if k != "fidelity"})
        task = Task(Start(bare, 0), self._ledger.references.of(frame), {})
        if self._is_local:
            self._receive(*_timed(self.job, task))
        else:
            self._pool.submit(task)

    def _collect(self, timeout: float | None = None) -> bool:
        for result in (results := self._pool.results(timeout)):
            self._receive(*result)
        return bool(results)

    def _receive(self, key: str, receipts: list[Receipt], seconds: float) -> None:
        self.tally.add(receipts)
        self.tally.has_worked |= not receipts  # another campaign had bought it
        self._durations.append(seconds)
        self._note(Journal(self.job.store).find(key))
        if not self.tally.has_worked and self.tally.errors >= HOPELESS:
            raise hopeless(self.tally, self.oracle, self.job.store)

    def _note(self, labels: list[Frame]) -> None:
        for label in labels:
            self.labels[key_of(label)] = label
            self.open.pop(key_of(label), None)
        self._bill(pl.DataFrame([describe(label, b"") for label in labels], schema=SCHEMA))

    def _bill(self, rows: pl.DataFrame) -> None:
        self._attempts.update(rows.select("label_key", "core_seconds", "n_atoms").rows())
        self.tariff.learn(rows)
