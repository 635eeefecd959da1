"""Which frames each step sees, and how they are shared out.

Batches hold about equal numbers of atoms, and follow from the seed.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from lab.data.frame import Array


def _stream(sizes: Array, frames_per_step: float, seed: tuple[int, int]) -> Iterator[list[int]]:
    """Shuffled epochs, cut so that a step gets `frames_per_step` on average.

    A step may get none.
    """
    if not len(sizes):
        yield from ([] for _ in count())
    allowance = min(frames_per_step, len(sizes)) * sizes.mean()
    epochs = (np.random.default_rng([*seed, epoch]).permutation(len(sizes)) for epoch in count())
    credit = allowance
    batch: list[int] = []
    for index in (int(index) for epoch in epochs for index in epoch):
        while credit < sizes[index] / 2:
            yield batch
            credit, batch = credit + allowance, []
        batch.append(index)
        credit -= sizes[index]


def plan_batches(
    new: Array, replay: Array, batch_size: int, replay_fraction: float | None, seed: int
) -> Iterator[list[int]]:
    """Endless positions in `new` followed by `replay`, which hold each frame's number of atoms."""
    if replay_fraction is None or not len(replay):
        streams = (
            _stream(np.concatenate([new, replay]), batch_size, (seed, 0)),
            _stream(replay[:0], 0, (seed, 1)),
        )
    else:
        # The share holds even where one side has fewer frames than a batch.
        size = min(
            batch_size, len(new) / (1 - replay_fraction), len(replay) / (replay_fraction or 1e-9)
        )
        streams = (
            _stream(new, size * (1 - replay_fraction), (seed, 0)),
            _stream(replay, size * replay_fraction, (seed, 1)),
        )
    for fresh, old in zip(*streams, strict=True):
        if fresh or old:
            yield fresh + [len(new) + index for index in old]


def balanced(sizes: Array | Sequence[int], count: int) -> list[list[int]]:
    """Places in `sizes`, in `count` groups of about equal sum. Some are empty if there are few."""
    groups: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, group) for group in range(count)]
    for place in np.argsort(np.negative(sizes), kind="stable").tolist():
        load, lightest = loads[0]
        groups[lightest].append(place)
        heapq.heapreplace(loads, (load + int(sizes[place]), lightest))
    return groups
