"""What a store has already paid for, and so what is left to do."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from lab.data.catalogue import IS_LABELLED
from lab.data.frame import Frame
from lab.data.store import Store
from lab.files import read_record, write_record
from lab.oracles.baselines import References
from lab.oracles.oracle import CRASHED, ERROR, FAILURES, Oracle
from lab.oracles.program import TAKEN
from lab.oracles.steps import Start, first_missing, steps
from lab.oracles.task import CALCULATIONS, Job, Task
from models.errors import InputError

METHODS = "oracles.json"


def claim_fidelity(store: Store, fidelity: str, method: dict[str, Any]) -> None:
    """In one store, a fidelity's name and an oracle's settings go one to one."""
    path = store.path / METHODS
    methods = read_record(path)["fidelities"] if path.exists() else {}
    in_use = set(store.catalogue.filter(IS_LABELLED)["fidelity"])
    for name, other in methods.items():
        if name in in_use and name == fidelity and other != method:
            changed = ", ".join(k for k in {**other, **method} if other.get(k) != method.get(k))
            raise InputError(
                f"{store.path} has labels of fidelity {name} from other settings ({changed}). Their"
                " energies would not compare: give the oracle another `fidelity`."
            )
        if name in in_use and name != fidelity and other == method:
            raise InputError(
                f"{store.path} knows these settings as fidelity {name}. Use that name."
            )
    write_record(path, {"fidelities": {**methods, fidelity: method}})


class Work(NamedTuple):
    tasks: list[Task]
    deferred: list[Start]  # each needs a label that one of the tasks is about to get
    complete: int  # starts that need nothing
    failed: int  # those of them that ended in a failure


class Ledger:
    def __init__(self, store: Store, oracle: Oracle, job: Job) -> None:
        self.store, self.oracle, self.job = store, oracle, job
        own = store.catalogue.filter(fidelity=job.fidelity)
        self.references = References(own, oracle.usual_gas())
        self.has_worked = bool(set(own["rejected_for"].unique()) - {ERROR, CRASHED})
        keyed = store.catalogue.drop_nulls("label_key").sort(IS_LABELLED, maintain_order=True)
        rows = keyed.select("label_key", "frame_id", "rejected_for").rows()
        self._latest = {key: (frame_id, reason) for key, frame_id, reason in rows}

    def work(self, starts: Iterable[Start]) -> Work:
        tasks: dict[str, Task] = {}
        deferred, complete, failed = [], 0, 0
        for start in starts:
            known: dict[str, Frame] = {}
            walk = steps(start, self.oracle, self.job.method)
            if (wanted := first_missing(walk, partial(self.recall, known=known))) is None:
                complete += 1
                failed += any(f.info.get("rejected_for") in FAILURES for f in known.values())
            elif (key := wanted.info["label_key"]) in tasks:
                deferred.append(start)
            else:
                tasks[key] = Task(start, self.references.of(start.frame), known)
        # What has failed before goes last, or it might pass for an oracle that never works.
        order = sorted(tasks, key=lambda key: key in self._latest)
        return Work([tasks[key] for key in order], deferred, complete, failed)

    def recall(self, wanted: Frame, known: dict[str, Frame]) -> Frame | None:
        key = wanted.info["label_key"]
        if key not in self._latest or self._is_tried_again(key):
            return None
        known[key] = self.store.read(self._latest[key][0])
        return known[key]

    def _is_tried_again(self, key: str) -> bool:
        reason, folder = self._latest[key][1], self.job.store / CALCULATIONS / key
        return reason in FAILURES and (
            self.oracle.retry_failed
            # An oracle that never ran without an error was badly set up, which no structure is to
            # blame for.
            or (reason in (ERROR, CRASHED) and not self.has_worked)
            or (self.job.queue and folder.exists() and not (folder / TAKEN).exists())
        )
