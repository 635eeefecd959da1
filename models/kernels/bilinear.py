"""A sparse bilinear map, applied to every column: out[o] = sum of c * a[i] * b[j]."""

from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.constants import constant
from models.kernels.loops import Flat, add_product, compiled, flat, thread_bounds, threaded
from models.kernels.multilinear import multilinear_product

BLOCK = 512  # columns at a time, so that all rows of a block stay in cache


@compiled
def _columns(
    start: Any, stop: Any, width: Any, terms: Flat, scales: Flat, out: Flat, a: Flat, b: Flat
) -> None:
    for first in range(start, stop, np.uint64(BLOCK)):
        n = min(np.uint64(BLOCK), stop - first)
        for t in range(len(scales)):
            o, i, j = terms[0, t] * width, terms[1, t] * width, terms[2, t] * width
            add_product(out, o + first, scales[t], a, i + first, b, j + first, n)


@threaded
def _columns_threaded(
    bounds: Flat, width: Any, terms: Flat, scales: Flat, out: Flat, a: Flat, b: Flat
) -> None:
    for part in numba.prange(len(bounds) - 1):
        _columns(bounds[part], bounds[part + 1], width, terms, scales, out, a, b)


class Bilinear(nn.Module):
    def __init__(
        self, terms: NDArray[np.int64], scales: NDArray[np.float64], dtype: torch.dtype
    ) -> None:
        """`terms` is [3, n]: the rows o, i and j of each term."""
        super().__init__()
        self.n_out = int(terms[0].max()) + 1
        self.terms = constant(terms, torch.int64)
        self.scales = constant(scales, dtype)
        self.rolled = [np.roll(terms, -operand, axis=0).astype(np.uint64) for operand in range(3)]

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """[rows, columns], [rows, columns] -> [rows, columns]."""
        if a.is_cpu:
            return multilinear_product(self._partials, (self.n_out, a.shape[1]), a, b)
        return self.portable(a, b)

    def portable(self, a: Tensor, b: Tensor) -> Tensor:
        products = a[self.terms[1]] * b[self.terms[2]] * self.scales[:, None]
        return a.new_zeros(self.n_out, a.shape[1]).index_add(0, self.terms[0], products)

    def _partials(self, operands: Sequence[Tensor], partials: Mapping[int, Tensor]) -> None:
        arrays, scales = [flat(operand) for operand in operands], flat(self.scales)
        bounds = thread_bounds(operands[0].shape[1], least=2 * BLOCK)
        for index, partial in partials.items():
            others = arrays[(index + 1) % 3], arrays[(index + 2) % 3]
            arguments = bounds[-1], self.rolled[index], scales, flat(partial), *others
            if len(bounds) > 2:
                _columns_threaded(bounds, *arguments)
            else:
                _columns(bounds[0], bounds[1], *arguments)
