"""Gives the frames of one file the ids that it lacks: `sid`, `fid` and `slab_id`."""

import hashlib
from collections import Counter

import numpy as np
from ase.cell import Cell

from lab.data.frame import Frame
from lab.data.metadata import Metadata
from lab.data.slabs import slab_id

JUMP = 0.5  # Å: no optimiser or MD step moves an atom further
RESTART = 5  # a jump this many times the largest step so far starts another trajectory


def _step(before: Frame, after: Frame) -> float | None:
    """The largest move of an atom, in Å. None if `after` cannot be the same system."""
    if not (
        np.array_equal(before.numbers, after.numbers) and np.array_equal(before.pbc, after.pbc)
    ):
        return None
    moves = after.positions - before.positions
    if after.pbc.any():
        cell = Cell(after.cell).complete()
        moves = moves - (np.rint(cell.scaled_positions(moves)) * after.pbc) @ cell
    distances = np.linalg.norm(moves, axis=1)
    return None if distances[~after.free].max(initial=0) > 1e-3 else float(distances.max())


class IdFiller:
    def __init__(self, name: str, one_run: bool) -> None:
        """`one_run`: the format holds the steps of one calculation, so a jump ends nothing."""
        self.name, self.one_run = name, one_run
        self.previous: Frame | None = None
        self.sid = ""
        self.steps: list[float] = []  # the two largest so far
        self.lengths: Counter[str] = Counter()
        self.slabs: dict[tuple[str, bytes], str | None] = {}

    def fill(self, frame: Frame, given: Metadata) -> None:
        sid = given.sid or self._follow(frame)
        frame.info.setdefault("sid", sid)
        frame.info.setdefault("fid", self.lengths[sid])
        self.lengths[sid] += 1
        if not given.slab_id:
            system = sid, frame.numbers.tobytes()
            if system not in self.slabs:
                self.slabs[system] = slab_id(frame)
            if self.slabs[system]:
                frame.info["slab_id"] = self.slabs[system]

    def _follow(self, frame: Frame) -> str:
        step = _step(self.previous, frame) if self.previous else None
        self.previous = frame
        jumped = step is not None and step > JUMP and not self.one_run
        if step is None or (jumped and len(self.steps) >= 2 and step > RESTART * max(self.steps)):
            # Many files share a name, such as OUTCAR, so the first frame is part of the id.
            first = hashlib.sha256(frame.numbers.tobytes() + frame.positions.tobytes()).hexdigest()
            self.sid, self.steps = f"{self.name}-{first[:8]}", []
        else:
            self.steps = sorted([*self.steps, step])[-2:]
            if jumped:
                frame.info.setdefault("is_standalone", True)
        return self.sid
