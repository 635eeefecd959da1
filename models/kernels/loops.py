"""The innermost loops, over runs of flat arrays, and the threads that share them.

Offsets are unsigned: a signed index may wrap around, which stops LLVM from vectorising.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Flat = NDArray[Any]
FAST_MATH = {"contract", "reassoc"}  # not "nnan": a NaN must reach the caller

compiled = numba.njit(cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy")
threaded = numba.njit(cache=True, nogil=True, parallel=True)
_inlined = numba.njit(fastmath=FAST_MATH, forceinline=True, no_cpython_wrapper=True)  # type: ignore[call-overload]


@_inlined
def add_scaled(out: Flat, o: Any, scale: Any, a: Flat, i: Any, n: Any) -> None:
    for k in range(n):
        out[o + k] += scale * a[i + k]


@_inlined
def set_product(out: Flat, o: Any, a: Flat, i: Any, b: Flat, j: Any, n: Any) -> None:
    for k in range(n):
        out[o + k] = a[i + k] * b[j + k]


@_inlined
def add_product(out: Flat, o: Any, scale: Any, a: Flat, i: Any, b: Flat, j: Any, n: Any) -> None:
    for k in range(n):
        out[o + k] += scale * a[i + k] * b[j + k]


@_inlined
def dot(a: Flat, i: Any, b: Flat, j: Any, n: Any) -> Any:
    total = a.dtype.type(0)
    for k in range(n):
        total += a[i + k] * b[j + k]
    return total


def flat(tensor: Tensor) -> Flat:
    """The memory of a contiguous tensor."""
    return tensor.numpy(force=True).reshape(-1)


@cache
def _start_threads() -> None:
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)  # Numba's start-up resets the OpenMP pool that torch shares


def thread_bounds(n_items: int, least: int) -> NDArray[np.uint64]:
    """Splits items among torch's threads, giving each at least `least`."""
    limit: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    n_threads = max(1, min(torch.get_num_threads(), limit, n_items // least))
    if n_threads > 1:
        _start_threads()
        numba.set_num_threads(min(torch.get_num_threads(), limit))
    return (np.arange(n_threads + 1) * n_items // n_threads).astype(np.uint64)
