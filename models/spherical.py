"""Real spherical harmonics and their coupling coefficients, in e3nn's basis and signs.

Components of all degrees are laid end to end: degree l takes the slice `components(l)`.
"""

from fractions import Fraction
from functools import cache
from itertools import product
from math import comb, factorial, sqrt

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def components(degree: int) -> slice:
    return slice(degree**2, (degree + 1) ** 2)


def degrees(max_degree: int) -> NDArray[np.int64]:
    """The degree of each component: 0, 1, 1, 1, 2, ..."""
    return np.repeat(np.arange(max_degree + 1), 2 * np.arange(max_degree + 1) + 1)


def _racah(l1: int, m1: int, l2: int, m2: int, l3: int) -> float:
    """<l1 m1 l2 m2 | l3 m1+m2> by Racah's sum."""
    m3, excess = m1 + m2, l1 + l2 - l3
    numerator = factorial(2 * l1) * factorial(2 * l2) * factorial(2 * l3) * (2 * l3 + 1)
    denominator = factorial(l1 + l2 + l3 + 1) * factorial(excess)
    denominator *= factorial(2 * l1 - excess) * factorial(2 * l2 - excess)
    denominator *= comb(2 * l1, l1 - m1) * comb(2 * l2, l2 - m2) * comb(2 * l3, l3 - m3)
    terms = (
        (-1) ** k
        * comb(excess, k)
        * comb(2 * l1 - excess, l1 - m1 - k)
        * comb(2 * l2 - excess, l2 + m2 - k)
        for k in range(min(excess, l1 - m1, l2 + m2) + 1)
    )
    return sqrt(Fraction(numerator, denominator)) * sum(terms)


def _complex_from_real(degree: int) -> NDArray[np.complex128]:
    """[complex m, real m]. The phase (-i)^l makes the coupling coefficients real."""
    change = np.zeros((2 * degree + 1, 2 * degree + 1), dtype=complex)
    change[degree, degree] = 1
    for m in range(1, degree + 1):
        columns = [degree + m, degree - m]
        change[degree - m, columns] = np.array([1, -1j]) / sqrt(2)
        change[degree + m, columns] = (-1) ** m * np.array([1, 1j]) / sqrt(2)
    return (-1j) ** degree * change


@cache
def coupling(l1: int, l2: int, l3: int) -> Array:
    """[2 l1 + 1, 2 l2 + 1, 2 l3 + 1] Wigner 3j symbols of the real basis, with unit norm.

    Signs are those of e3nn 0.4, which mace-torch's weights assume: for ascending degrees the
    centre entry is positive or, where it vanishes, the first non-zero one.
    """
    if l1 > l2:
        return (-1) ** (l1 + l2 + l3) * coupling(l2, l1, l3).swapaxes(0, 1)
    if l2 > l3:
        return (-1) ** (l1 + l2 + l3) * coupling(l1, l3, l2).swapaxes(1, 2)
    spherical = np.zeros((2 * l1 + 1, 2 * l2 + 1, 2 * l3 + 1))
    for m1, m2 in product(range(-l1, l1 + 1), range(-l2, l2 + 1)):
        if abs(m1 + m2) <= l3:
            spherical[l1 + m1, l2 + m2, l3 + m1 + m2] = _racah(l1, m1, l2, m2, l3)
    changes = _complex_from_real(l1), _complex_from_real(l2), _complex_from_real(l3).conj()
    real = np.einsum("ia,jb,kc,ijk->abc", *changes, spherical, optimize=True).real
    leading = next(x for x in (real[l1, l2, l3], *real.flat) if abs(x) > 1e-10)
    return real * np.sign(leading) / np.linalg.norm(real)


@cache
def harmonic_polynomials(max_degree: int) -> Array:
    """[(max_degree + 1)^2, 4^max_degree] coefficients of the harmonics of a unit vector.

    They multiply the flattened `max_degree`-th tensor power of (1, x, y, z). Each component
    has mean square one on the sphere.
    """
    one, direction = np.eye(4)[0], np.eye(4)[1:]
    blocks = [np.ones((1, 1))]
    for degree in range(1, max_degree + 1):
        raised = np.einsum("abc,ai,bj->cij", coupling(degree - 1, 1, degree), blocks[-1], direction)
        at_pole = raised[degree].ravel()[2 * (4**degree - 1) // 3]  # y^degree: the pole is y
        blocks = [np.kron(block, one) for block in blocks]
        blocks.append(raised.reshape(2 * degree + 1, -1) * sqrt(2 * degree + 1) / at_pole)
    return np.concatenate(blocks)
