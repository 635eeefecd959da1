"""MACE's many-body basis as sparse polynomials, worked out once per shape.

mace-torch contracts dense tensors U with a weight per coupling path. The factors are all the
same vector, so only U's symmetric part counts; it has few non-zero monomials, and most paths
are combinations of others (8 of 23 are independent for scalars at third order).
"""

from functools import cache
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, qr

from models.spherical import Array, components, coupling

ZERO = 1e-10


@cache
def _coupled(max_ell: int, order: int) -> list[tuple[int, int, Array]]:
    """(degree, parity, [2 degree + 1, size^order]) for each way to couple `order` factors.

    The list is in mace-torch's order, which gives its weights their meaning.
    """
    rows = np.eye((max_ell + 1) ** 2)
    factors = [(ell, (-1) ** ell, rows[components(ell)]) for ell in range(max_ell + 1)]
    if order == 1:
        return factors
    products = []
    for left, left_parity, left_tensor in _coupled(max_ell, order - 1):
        for right, right_parity, right_tensor in factors:
            # From a higher degree, no third-order product comes back to 2, the highest output.
            for out in range(abs(left - right), min(left + right, 2 + max_ell * (3 - order)) + 1):
                symbols = coupling(out, left, right) * sqrt(2 * out + 1)
                tensor = (left_tensor.T @ symbols @ right_tensor).reshape(2 * out + 1, -1)
                products.append((out, left_parity * right_parity, tensor))
    return sorted(products, key=lambda entry: entry[:2])


def symmetrise(dense: Array, max_ell: int, order: int) -> tuple[Array, NDArray[Any]]:
    """[paths, m, size^order] -> coefficients [paths, m, monomials], and each monomial's factors."""
    size = (max_ell + 1) ** 2
    factors = np.sort(np.indices((size,) * order).reshape(order, -1), axis=0)
    keys = np.ravel_multi_index(tuple(factors), (size,) * order)
    _, first, monomial = np.unique(keys, return_index=True, return_inverse=True)
    coefficients = np.zeros((len(first), *dense.shape[:2]))
    np.add.at(coefficients, monomial, dense.transpose(2, 0, 1))
    return coefficients.transpose(1, 2, 0), factors.T[first]


def polynomials(max_ell: int, order: int, degree: int) -> tuple[Array, NDArray[Any]]:
    """Each of mace-torch's paths to one degree, symmetrised."""
    wanted = (degree, (-1) ** degree)
    dense = np.stack([entry[2] for entry in _coupled(max_ell, order) if entry[:2] == wanted])
    return symmetrise(dense, max_ell, order)


class Stage(NamedTuple):
    """A sparse bilinear map."""

    terms: NDArray[np.int64]  # [3, terms] rows of the output and of the two inputs
    scales: Array


def _stage(entries: list[tuple[int, int, int, float]]) -> Stage:
    table = np.array(entries).T
    return Stage(table[:3].astype(np.int64), table[3])


class ProductBasis(NamedTuple):
    """x holds the harmonics' components and then a one, which pads monomials of lower order."""

    path_counts: list[list[int]]  # [degree][order - 1] mace-torch's number of weights
    reduce: Array  # [independent paths, paths] their weights from mace-torch's
    powers: list[Stage]  # each multiplies by x once more; the last gives the polynomials
    weigh: Stage  # polynomials x independent weights -> output components


@cache
def product_basis(max_ell: int, max_out: int, correlation: int) -> ProductBasis:
    one = (max_ell + 1) ** 2
    path_counts: list[list[int]] = [[] for _ in range(max_out + 1)]
    reductions: list[NDArray[Any]] = []
    weigh: list[tuple[int, int, int, float]] = []
    terms: list[tuple[int, tuple[int, ...], float]] = []  # output row, factors, coefficient
    for degree in range(max_out + 1):
        for order in range(1, correlation + 1):
            paths, factors = polynomials(max_ell, order, degree)
            path_counts[degree].append(len(paths))
            flat = paths.reshape(len(paths), -1).T
            triangle, pivots = qr(flat, mode="r", pivoting=True)
            independent = pivots[: np.count_nonzero(np.abs(triangle.diagonal()) > ZERO)]
            first_path = sum(map(len, reductions))
            reductions.append(np.linalg.lstsq(flat[:, independent], flat)[0])
            for path, m in np.ndindex(len(independent), 2 * degree + 1):
                polynomial = paths[independent[path], m]
                for monomial in np.flatnonzero(np.abs(polynomial) > ZERO):
                    padded = (*factors[monomial].tolist(), *[one] * (max(correlation, 2) - order))
                    terms.append((len(weigh), padded, polynomial[monomial]))
                weigh.append((degree**2 + m, len(weigh), first_path + path, 1.0))

    powers = []
    while len(terms[0][1]) > 2:
        heads = {head: row for row, head in enumerate(sorted({term[1][:-1] for term in terms}))}
        powers.append(_stage([(row, heads[f[:-1]], f[-1], scale) for row, f, scale in terms]))
        terms = [(row, head, 1.0) for head, row in heads.items()]
    powers.append(_stage([(row, f[0], f[1], scale) for row, f, scale in terms]))
    return ProductBasis(path_counts, block_diag(*reductions), powers[::-1], _stage(weigh))
