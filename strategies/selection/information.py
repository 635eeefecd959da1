"""Greedy picks by what a label would teach about the target, for what it costs."""

from collections.abc import Iterator
from copy import copy

import numpy as np
import torch
from torch import Tensor

from models.posterior import observations
from strategies.selection.pool import Pool

SHORTLIST = 48  # the best of each turn, which are scored again in the next
SCORINGS = 6_000  # of candidates from outside the shortlist, in all; or once each, if that is more
AT_ONCE = 64


def information(pool: Pool, count: int, rng: np.random.Generator) -> Iterator[int]:
    """Each pick takes most off the posterior's mean variance over the target, given those before.

    A turn scores its shortlist and the next stretch of the pool, so a large pool streams past once.
    """
    posterior, order = copy(pool.posterior), rng.permutation(len(pool))
    stretch = min(len(pool), -(-max(SCORINGS, len(pool)) // count))
    shortlist, is_taken = np.empty(0, int), np.zeros(len(pool), bool)

    def observed(places: Tensor | int) -> Tensor:
        return observations(pool.sketch.rows(pool.codes[places], pool.numbers[places].long()))

    for turn in range(count):
        fresh = order.take(range(turn * stretch, (turn + 1) * stretch), mode="wrap")
        places = np.union1d(shortlist, fresh)
        places = places[~is_taken[places]]
        if not len(places):
            places = order[~is_taken[order]][:SHORTLIST]
        covariance, scored = posterior.covariance.float(), torch.from_numpy(places)
        gains = [_gains(observed(part), covariance, pool.target) for part in scored.split(AT_ONCE)]
        ranking = (torch.cat(gains) / pool.costs[scored]).argsort(descending=True, stable=True)
        shortlist = places[ranking[:SHORTLIST].numpy()]
        best = int(shortlist[0])
        is_taken[best] = True
        posterior.observe(observed(best))
        yield best


def _gains(observed: Tensor, covariance: Tensor, target: Tensor) -> Tensor:
    """The fall of trace(target @ covariance). `observed` is [candidates, observations, width]."""
    gain = observed @ covariance
    inner = gain @ observed.mT
    inner.diagonal(dim1=1, dim2=2).add_(1)
    return (torch.linalg.inv(inner) * (gain @ target @ gain.mT)).sum((1, 2))
