"""Random orders that depend only on a seed and each item's own name.

The first n of such an order are among the first n + 1, and other items do not disturb it. That
makes subsets nested and paired.
"""

import hashlib

import numpy as np
import polars as pl


def _number(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, _number(purpose)])


def short_name(*parts: object) -> str:
    return f"{_number(repr(parts)):016x}"[:8]


def priority(items: pl.Series, seed: int, purpose: str) -> pl.Series:
    """A uniform 64-bit number for each item, a string or an unsigned integer.

    Polars' own hash may change between its versions, so this is SplitMix64.
    """
    if items.dtype == pl.String:
        names = items.unique()
        items = items.replace_strict(
            names, [_number(str(n)) for n in names], return_dtype=pl.UInt64
        )
    x = items.to_numpy().astype(np.uint64) + np.uint64(_number(f"{purpose} {seed}"))
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return pl.Series(x ^ (x >> np.uint64(31)))


def spread_order(n: int, seed: int) -> list[int]:
    """Each of n positions' turn, in an order whose every beginning is spread evenly over them."""
    bits = n.bit_length()
    steps = np.arange(1 << bits)
    van_der_corput = ((steps[:, None] >> np.arange(bits)) & 1) @ 0.5 ** np.arange(1, bits + 1)
    visited = ((van_der_corput + np.random.default_rng(seed).random()) % 1 * n).astype(int)
    first_visits = np.unique(visited, return_index=True)[1]
    return first_visits.argsort().argsort().tolist()
