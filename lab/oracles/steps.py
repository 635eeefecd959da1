"""The labels that one start needs: its own, or those of a relaxation or MD that follows from it."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from lab.data.frame import Frame
from lab.data.unlabelled import as_system, with_groups
from lab.files import digest
from lab.oracles.keys import structure_key
from lab.oracles.oracle import Oracle
from lab.oracles.program import Program

# Yields each frame to label, with its `label_key`, and is sent it back, labelled or rejected.
Steps = Generator[Frame, Frame, None]


class Start(NamedTuple):
    frame: Frame
    walk: int  # MD may send several walkers from one structure


def distinct_starts(frames: Sequence[Frame], oracle: Oracle) -> list[Start]:
    distinct: dict[str, Frame] = {}
    for frame in with_groups(frames) if oracle.follow else frames:
        distinct.setdefault(structure_key(frame, repr(oracle.follow and frame.constraints)), frame)
    walks = range(getattr(oracle.follow, "walkers", 1))
    return [Start(frame, walk) for frame in distinct.values() for walk in walks]


def steps(origin: Start, oracle: Oracle, method: str) -> Steps:
    """A walk is a function of its labels, so one that was stopped replays from the store and goes
    on.
    """

    def keyed(frame: Frame, method: str = method) -> Frame:
        return replace(frame, info={**frame.info, "label_key": structure_key(frame, method)})

    start, number = origin
    if oracle.follow is None:
        yield keyed(replace(start, info={**start.info, "is_standalone": True}))
        return
    walker = next(islice(oracle.follow.send_out(as_system(start), oracle.seed), number, None))
    if isinstance(oracle, Program) and oracle.takes_own_steps:
        run = digest([method, oracle.follow.model_dump(exclude={"walkers"}), number, oracle.seed])
        yield keyed(Frame.from_atoms(walker.frame(0, start.positions)), run)
        return
    positions = walker.advance()
    while positions is not None:
        labelled = yield keyed(Frame.from_atoms(walker.frame(walker.step - 1, positions)))
        if labelled.energy is None or labelled.forces is None:
            return
        positions = walker.advance((labelled.energy, labelled.forces))


def first_missing(steps: Steps, recall: Callable[[Frame], Frame | None]) -> Frame | None:
    """Feeds the steps with what `recall` gives, until it gives nothing or they end."""
    try:
        wanted = next(steps)
        while (known := recall(wanted)) is not None:
            wanted = steps.send(known)
    except StopIteration:
        return None
    return wanted
