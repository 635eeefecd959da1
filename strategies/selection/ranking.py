"""Picks by one number for each candidate."""

from collections.abc import Iterator

import numpy as np

from strategies.draws import spread_order
from strategies.selection.pool import Pool


def force_stratified(pool: Pool, count: int, rng: np.random.Generator) -> Iterator[int]:
    """Evenly over the ranks of the largest predicted force."""
    turns = np.array(spread_order(len(pool), int(rng.integers(2**31))))
    return iter(pool.scores.argsort(stable=True)[turns.argsort()[:count]].tolist())


def committee(pool: Pool, count: int, rng: np.random.Generator) -> Iterator[int]:
    """Those on whose forces the models disagree most."""
    return iter(pool.scores.argsort(descending=True, stable=True)[:count].tolist())
