"""Picks that cover the pool, by distances between the structures' embeddings."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from strategies.selection.pool import Pool


class _Cells:
    """Each candidate's nearest centre, and squared distance times its atoms: -1 for a centre."""

    def __init__(self, pool: Pool) -> None:
        self.points, self.norms = pool.embeddings, pool.embeddings.square().sum(1)
        # Means over few atoms scatter more, and would draw all picks to the smallest structures.
        self.sizes = pool.numbers.count_nonzero(1).clamp(min=1)
        self.distances = torch.full((len(pool),), torch.inf)
        self.owners, self.count = torch.zeros(len(pool), dtype=torch.int64), 0
        for centres in pool.labelled.split(128) if len(pool.labelled) else ():
            self._add(centres)

    def _add(self, centres: Tensor) -> None:
        distances, owners = (centres.square().sum(1) - 2 * self.points @ centres.T).min(1)
        distances = (distances + self.norms).clamp(min=0) * self.sizes
        self.owners = torch.where(distances < self.distances, owners + self.count, self.owners)
        self.distances = self.distances.minimum(distances)
        self.count += len(centres)

    def take(self, merit: Tensor) -> int:
        """With nothing to be far from, the first centre is the most typical candidate."""
        if not self.count:
            merit = 2 * self.points @ self.points.mean(0) - self.norms
        place = int(merit.masked_fill(self.distances < 0, -torch.inf).argmax())
        self._add(self.points[place, None])
        self.distances[place], self.owners[place] = -1, self.count - 1
        return place


def farthest(pool: Pool, count: int, rng: np.random.Generator) -> Iterator[int]:
    cells = _Cells(pool)
    return (cells.take(cells.distances) for _ in range(count))


def lcmd(pool: Pool, count: int, rng: np.random.Generator) -> Iterator[int]:
    """Largest cluster, maximum distance: the farthest member of the cell with most spread."""
    cells = _Cells(pool)
    for _ in range(count):
        spreads = cells.owners.bincount(cells.distances.clamp(min=0))
        yield cells.take(cells.distances * (cells.owners == spreads.argmax()))


def direct(pool: Pool, count: int, rng: np.random.Generator) -> Iterator[int]:
    """Clusters of about equal radius, and from each the member nearest to its mean.

    DIRECT finds such clusters with BIRCH; farthest points give them with no threshold to tune.
    Clusters around labelled structures are passed over.
    """
    cells = _Cells(pool)
    centres = [cells.take(cells.distances) for _ in range(count)]
    sums = torch.zeros(cells.count, cells.points.shape[1]).index_add(0, cells.owners, cells.points)
    typical = []
    for cell in range(len(pool.labelled), cells.count):
        members = (cells.owners == cell).nonzero()[:, 0]
        offsets = cells.points[members] - sums[cell] / len(members)
        typical.append(int(members[offsets.square().sum(1).argmin()]))
    return islice(dict.fromkeys(chain(typical, centres)), count)
