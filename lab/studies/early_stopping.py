"""Stops a trial that is far behind one that cost no more. It could not reach the front.

A plain race would stop the cheap trials, whose higher errors are what the front is about.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lab.files import read_record, write_record
from lab.objects import fetch
from lab.training.loop import VALIDATIONS, Progress

RIVALS = "rivals.json"
FIRST_CHECK = 3
SAME_COST = 1.02  # or timing noise would decide between trials with the same labels
# Curves cross less as training goes on, so the margin narrows from the first to the second.
MARGINS = 0.5, 0.05


class Rival(NamedTuple):
    seed: int
    cost: float
    errors: list[float]  # validation force MAE at each check


def write_rivals(folder: Path, finished: Sequence[Rival]) -> None:
    """Each seed's front, where trials that are running find it."""
    lowest: dict[int, float] = {}
    front = []
    for rival in sorted(rival for rival in finished if len(rival.errors) == VALIDATIONS):
        if min(rival.errors) < lowest.get(rival.seed, float("inf")):
            lowest[rival.seed] = min(rival.errors)
            front.append(rival)
    write_record(folder / RIVALS, {"rivals": front})


def is_beaten(folder: Path, seed: int, cost: float, progress: Progress) -> bool:
    """`cost` is what the trial would have cost in the end."""
    errors = [check["val_force_mae"] for check in progress.history]
    if len(errors) < FIRST_CHECK:
        return False
    rivals = (Rival(*rival) for rival in read_record(fetch(folder / RIVALS))["rivals"])
    margin = MARGINS[0] + (MARGINS[1] - MARGINS[0]) * len(errors) / VALIDATIONS
    return any(
        min(errors) > (1 + margin) * min(rival.errors[: len(errors)])
        for rival in rivals
        if rival.seed == seed and rival.cost <= SAME_COST * cost
    )
