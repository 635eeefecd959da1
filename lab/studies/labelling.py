"""`lab label`: structures in, labelled frames in a store."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

from lab.cluster.capacity import settled
from lab.cluster.session import ray_session
from lab.cluster.storage import Storage, paths_in, shared_storage
from lab.cluster.tasks import TaskPool
from lab.config.reading import Config, Override
from lab.data.dataset import Data
from lab.data.frame import Frame
from lab.data.store import MANIFEST, Store, fold_journal, writing
from lab.data.unlabelled import read_unlabelled
from lab.files import PathLike, atomic, destination, remove
from lab.oracles.baselines import is_reference
from lab.oracles.ledger import Ledger, claim_fidelity
from lab.oracles.oracle import CRASHED, ERROR, Oracle
from lab.oracles.program import Program
from lab.oracles.registry import load_oracle
from lab.oracles.steps import distinct_starts
from lab.oracles.task import CALCULATIONS, Job, Receipt, Task, run_task
from models.errors import InputError, at

log = logging.getLogger(__name__)
Result = TypeVar("Result")
AWAITING = "awaiting.txt"
HOPELESS = 5  # errors with not one label
PROGRESS_SECONDS = 10.0


@dataclass
class Tally:
    """What one command did."""

    labelled: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    core_seconds: float = 0.0
    awaiting: list[Path] = field(default_factory=list)
    last_detail: str = ""
    has_worked: bool = False  # whether the oracle has ever run without an error, for this store
    repeated: int = 0  # structures that were given more than once
    complete: int = 0  # starts that the store had all labels for
    failed_earlier: int = 0  # those of them that had ended in a failure

    def add(self, receipts: Iterable[Receipt]) -> None:
        for receipt in receipts:
            self.has_worked |= not (receipt.awaiting or receipt.rejected_for in (ERROR, CRASHED))
            self.core_seconds += receipt.core_seconds
            if receipt.awaiting:
                self.awaiting.append(receipt.awaiting)
            elif receipt.rejected_for:
                self.rejected[receipt.rejected_for] += 1
                self.last_detail = receipt.detail
            else:
                self.labelled += 1

    @property
    def errors(self) -> int:
        return self.rejected[ERROR] + self.rejected[CRASHED]

    def __str__(self) -> str:
        reasons = ", ".join(f"{reason} {count}" for reason, count in self.rejected.most_common())
        rejected = f", {self.rejected.total()} rejected ({reasons})" if self.rejected else ""
        return f"{self.labelled} labelled{rejected}, for {self.core_seconds / 3600:.3g} core-hours"


def label(sources: Data, *overrides: Override, oracle: Config, to: PathLike) -> Path:
    """Labels every structure that the store lacks, and returns the store's path.

    Each label is on disk as soon as it is known, so the same call goes on after any interruption.
    """
    settings = load_oracle(oracle, overrides)
    settings.check_installed()
    frames = list(read_unlabelled(sources))
    for index, frame in enumerate(frames):
        with at(f"structure {index} ({frame.info['sid']})"):
            settings.check(frame.to_atoms())
    store = destination(to)
    with writing(store):
        is_new = not Store.exists(store)
        try:
            _report(label_frames(frames, settings, store.resolve()), settings, store)
        finally:
            if not fold_journal(store).shards and is_new and not (store / CALCULATIONS).exists():
                remove(store / MANIFEST)  # nothing was started, so nothing is left
    return store


def label_frames(frames: Sequence[Frame], oracle: Oracle, store: Path) -> Tally:
    """The caller must be `writing` to the store. References go first, as the filters need them."""
    job, tally = Job.of(oracle, store), Tally()
    claim_fidelity(fold_journal(store), job.fidelity, oracle.method())
    starts = distinct_starts(frames, oracle)
    tally.repeated = len(frames) - sum(not start.walk for start in starts)
    with ExitStack() as stack:

        @cache
        def pool() -> TaskPool[Task, list[Receipt]]:
            stack.enter_context(ray_session())
            storage = stack.enter_context(shared_storage(store, paths_in(oracle.model_dump())))
            return labelling_pool(run_task, job, oracle, storage)

        for references in (True, False):
            waiting = [start for start in starts if is_reference(start.frame) == references]
            while waiting:
                ledger = Ledger(fold_journal(store), oracle, job)
                work, awaited = ledger.work(waiting), len(tally.awaiting)
                tally.has_worked |= ledger.has_worked
                tally.complete += work.complete
                tally.failed_earlier += work.failed
                _run(work.tasks, job, oracle, pool, tally, not (references or job.queue))
                waiting = (
                    work.deferred if len(tally.awaiting) == awaited and tally.has_worked else []
                )
    if tally.errors and not tally.has_worked:
        raise hopeless(tally, oracle, store)
    return tally


def labelling_pool(
    work: Callable[[Job, Task], Result], job: Job, oracle: Oracle, storage: Storage | None
) -> TaskPool[Task, Result]:
    needs = settled(f"A label by {oracle.name}", 1, oracle.cores, 0.0, "its cores")
    return TaskPool(f"label by {oracle.name}", work, job, needs, storage)


def _run(
    tasks: list[Task],
    job: Job,
    oracle: Oracle,
    pool: Callable[[], TaskPool[Task, list[Receipt]]],
    tally: Tally,
    may_give_up: bool,
) -> None:
    here = (run_task(job, task) for task in tasks)
    results = here if job.queue or not tasks else pool().each(tasks)
    reported, errors = time.monotonic(), tally.errors
    with closing(results):
        for done, receipts in enumerate(results, start=1):
            tally.add(receipts)
            if may_give_up and not tally.has_worked and tally.errors - errors >= HOPELESS:
                raise hopeless(tally, oracle, job.store)
            if time.monotonic() > reported + PROGRESS_SECONDS:
                log.info("%d of %d structures done: %s.", done, len(tasks), tally)
                reported = time.monotonic()


def hopeless(tally: Tally, oracle: Oracle, store: Path) -> InputError:
    return InputError(
        f"{oracle.name} failed {tally.errors} times and gave no label. The last time:"
        f" {tally.last_detail}. Its output is in {store / CALCULATIONS}. Mend that, and run the"
        " same command."
    )


def _report(tally: Tally, oracle: Oracle, store: Path) -> None:
    log.info("%s, as fidelity %s: %s.", store, oracle.fidelity_name(), tally)
    if tally.repeated:
        log.info("%d structures repeat another, and share its label.", tally.repeated)
    if tally.complete:
        log.info("%d structures were in the store already.", tally.complete)
    if tally.failed_earlier:
        log.info(
            "%d of them had failed. To pay for another try, add retry_failed=true.",
            tally.failed_earlier,
        )
    listing = store / AWAITING
    if isinstance(oracle, Program):
        list_awaited(listing, tally.awaiting)
    if tally.awaiting:
        log.info(
            "%d calculations await %s. Run it in each folder that %s lists, then run this command"
            " again.",
            len(tally.awaiting),
            oracle.name,
            listing,
        )


def list_awaited(listing: Path, folders: Sequence[PathLike]) -> None:
    """For the user's queue, one on each line. With none, there is no file."""
    if folders:
        with atomic(listing) as partial:
            partial.write_text("".join(f"{folder}\n" for folder in folders))
    else:
        remove(listing)
