"""The work on one start: each label is calculated, judged and committed before the next begins."""

import itertools
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms

from lab.data.frame import Frame
from lab.data.journal import Journal
from lab.files import atomic, digest, remove
from lab.locks import locked
from lab.objects import fetch, is_mirrored, publish
from lab.oracles.filters import Baselines
from lab.oracles.isolation import OUTPUT, OracleProcess, Setting
from lab.oracles.keys import structure_key
from lab.oracles.oracle import CRASHED, ERROR, Label, Oracle
from lab.oracles.program import ENDED, TAKEN, Program
from lab.oracles.steps import Start, first_missing, steps
from models.errors import InputError

CALCULATIONS = "calculations"  # the folder of a store that holds inputs and raw output
LOCKS = ".locks"


@dataclass(frozen=True)
class Job:
    """What all tasks of one command share."""

    setting: Setting
    store: Path
    method: str  # a digest
    fidelity: str
    queue: bool  # whether the user runs the program

    @classmethod
    def of(cls, oracle: Oracle, store: Path) -> "Job":
        queue = isinstance(oracle, Program) and oracle.words() is None
        if queue and is_mirrored(store):
            raise InputError(
                f"Your queue cannot run {oracle.name} in an object store's folders. Give a path, or"
                " give the oracle a `command`."
            )
        method = digest(oracle.method())
        return cls(Setting.here(oracle), store, method, oracle.fidelity_name(), queue)


class Task(NamedTuple):
    start: Start
    baselines: Baselines
    known: Mapping[str, Frame]  # the labels that its first steps already have


class Receipt(NamedTuple):
    """Of one frame that was committed, or of inputs that await the user's queue."""

    rejected_for: str | None = None
    detail: str = ""
    core_seconds: float = 0.0
    awaiting: Path | None = None


@lru_cache(maxsize=1)
def _process(setting: Setting) -> OracleProcess:
    """One for each worker. It ends when it is dropped."""
    return OracleProcess(pickle.loads(setting.oracle), setting)


def run_task(job: Job, task: Task) -> list[Receipt]:
    process, journal = _process(job.setting), Journal(job.store)
    oracle = process.oracle
    receipts: list[Receipt] = []
    known = dict(task.known)

    def labelled(wanted: Frame) -> Frame | None:
        if (key := wanted.info["label_key"]) in known:
            return known[key]
        # Two walks can meet at one structure, and two campaigns can pick it.
        with locked(lock := job.store / LOCKS / key):
            # The journal also has it if this task ran before, on a worker that was lost.
            frame = next(iter(journal.find(key)), None) or calculated(wanted, key)
            if frame:  # whoever comes later finds it in the journal, with or without the lock
                lock.unlink(missing_ok=True)
        return frame

    def calculated(wanted: Frame, key: str) -> Frame | None:
        folder = job.store / CALCULATIONS / key
        # What a killed run left on this node was never uploaded, and may be a whole calculation.
        fetch(folder, once=folder.exists() and not (folder / TAKEN).exists())
        atoms = wanted.to_atoms()
        atoms.calc = None
        labels = _from_earlier_run(oracle, atoms, folder)
        if labels is None and job.queue:
            _leave_input(oracle, atoms, folder)
            receipts.append(Receipt(awaiting=folder))
            return None
        labels = labels or _calculated(process, atoms, folder, continues=bool(receipts))
        frames = list(_frames(wanted, labels, job, oracle, task.baselines))
        journal.commit(key, frames)
        if isinstance(oracle, Program):
            (folder / TAKEN).touch()
        publish(folder, folder)
        receipts.extend(
            Receipt(
                f.info.get("rejected_for"),
                f.info.get("rejected_detail", ""),
                f.info.get("core_seconds", 0.0),
            )
            for f in frames
        )
        return frames[0]

    first_missing(steps(task.start, oracle, job.method), labelled)
    return receipts


def _from_earlier_run(oracle: Oracle, atoms: Atoms, folder: Path) -> list[Label] | None:
    """What a program has left in the folder, unless that is a failure which the store knows."""
    labels = oracle.collect(atoms, folder) if isinstance(oracle, Program) else None
    if (folder / TAKEN).exists() and (labels is None or labels[0].failure):
        _set_aside(folder)
        return None
    return labels


def _leave_input(program: Oracle, atoms: Atoms, folder: Path) -> None:
    assert isinstance(program, Program)
    if not folder.exists():
        with atomic(folder) as partial:
            partial.mkdir()
            program.write_input(atoms, partial)


def _calculated(process: OracleProcess, atoms: Atoms, folder: Path, continues: bool) -> list[Label]:
    oracle = process.oracle
    if not isinstance(oracle, Program):
        atoms.set_constraint()  # or ASE would zero the forces on fixed atoms
    wasted = 0.0
    for attempts_left in range(oracle.retries, -1, -1):
        _set_aside(folder)
        folder.mkdir(parents=True)
        labels = process.calculate(atoms, folder, continues)
        if not attempts_left or labels[0].failure not in (ERROR, CRASHED):
            break
        wasted += labels[0].core_seconds or 0.0
    if isinstance(oracle, Program) and oracle.takes_own_steps and not (folder / ENDED).exists():
        labels = _salvaged(oracle, atoms, folder, labels[0])
    if [(file.name, file.stat().st_size) for file in folder.iterdir()] == [(OUTPUT, 0)]:
        remove(folder)
    if wasted:
        labels[0] = replace(labels[0], core_seconds=wasted + (labels[0].core_seconds or 0.0))
    return labels


def _salvaged(program: Program, atoms: Atoms, folder: Path, failure: Label) -> list[Label]:
    """The steps that a run had finished when it was stopped, and then the failure."""
    (folder / ENDED).touch()
    whole = [label for label in program.collect(atoms, folder) or [] if label.results]
    rest = (failure.core_seconds or 0.0) - sum(label.core_seconds or 0.0 for label in whole)
    return [*whole, replace(failure, core_seconds=max(rest, 0.0))]


def _set_aside(folder: Path) -> None:
    """Raw output is never overwritten."""
    if folder.exists():
        names = (folder.with_name(f"{folder.name}.{n}") for n in itertools.count(1))
        aside = folder.rename(next(name for name in names if not fetch(name).exists()))
        publish(aside, aside)
        remove(folder)


def _frames(
    wanted: Frame, labels: list[Label], job: Job, oracle: Oracle, baselines: Baselines
) -> Iterator[Frame]:
    for step, label in enumerate(labels):
        info = {**wanted.info, **label.info, "fidelity": job.fidelity}
        frame = replace(wanted, results=_plain(label.results), info=info)
        if step:
            info.update(fid=step, step=step)
            if label.positions is not None:
                frame.positions = label.positions
            info["label_key"] = structure_key(frame, job.method if label.results else "no label")
        if label.core_seconds is not None:
            info["core_seconds"] = round(label.core_seconds, 6)
        failure = (label.failure, label.detail) if label.failure else None
        rejection = failure or oracle.filters.rejection(frame, baselines)
        yield _rejected(frame, *rejection) if rejection else frame


def _plain(results: Mapping[str, object]) -> dict[str, object]:
    arrays = {
        key: np.array(value, dtype=np.float64)
        for key, value in results.items()
        if value is not None
    }
    return {key: array if array.ndim else float(array) for key, array in arrays.items()}


def _rejected(frame: Frame, reason: str, detail: str) -> Frame:
    """Its numbers are kept under other names, where nothing takes them for labels."""
    info = {**frame.info, "rejected_for": reason, "rejected_detail": " ".join(detail.split())[:500]}
    arrays = dict(frame.arrays)
    if frame.energy is not None:
        info["rejected_energy"] = frame.energy
    if frame.forces is not None and frame.forces.shape == frame.positions.shape:
        arrays["rejected_forces"] = frame.forces
    return replace(frame, results={}, info=info, arrays=arrays)
