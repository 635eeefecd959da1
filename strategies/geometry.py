"""Distances between atoms and between structures, with periodic boundaries."""

from itertools import product
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.geometry import minkowski_reduce
from numpy.typing import NDArray
from vesin import NeighborList

Array = NDArray[Any]
# Atoms overlap when they are closer than either of these.
OVERLAP_DISTANCE = 0.5  # Å
OVERLAP_RATIO = 0.45  # times the sum of covalent radii


def lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def radii_sums(numbers: Array, pairs: Array) -> Array:
    """[pairs] Å."""
    return covalent_radii[numbers[pairs]].sum(axis=1)


def overlap_distances(numbers: Array, pairs: Array) -> Array:
    """[pairs] Å."""
    return np.maximum(OVERLAP_RATIO * radii_sums(numbers, pairs), OVERLAP_DISTANCE)


def overlap_reach(numbers: Array) -> float:
    """Å. No pair overlaps beyond it."""
    return max(2 * OVERLAP_RATIO * float(covalent_radii[numbers].max()), OVERLAP_DISTANCE)


def near_pairs(atoms: Atoms, reach: float) -> tuple[Array, Array]:
    """Each pair within `reach` once [pairs, 2], and its vector [pairs, 3]."""
    search = NeighborList(cutoff=reach, full_list=False, n_threads=1)
    pairs, vectors = search.compute(atoms.positions, atoms.cell.array, atoms.pbc, "PD")
    return pairs.astype(np.int64), vectors


def overlaps(atoms: Atoms) -> bool:
    pairs, vectors = near_pairs(atoms, overlap_reach(atoms.numbers))
    return bool((lengths(vectors) < overlap_distances(atoms.numbers, pairs)).any())


class MinimumImage:
    """ASE's `find_mic` reduces the cell on every call, which costs more than a model's step."""

    def __init__(self, atoms: Atoms) -> None:
        self.basis = np.array(minkowski_reduce(atoms.cell, atoms.pbc)[0])[atoms.pbc]
        self.inverse = np.linalg.pinv(self.basis)
        self.shifts = np.array(list(product((0, -1, 1), repeat=len(self.basis)))) @ self.basis

    def __call__(self, vectors: Array) -> Array:
        """[n, 3] -> [n, 3]."""
        images = (vectors - np.rint(vectors @ self.inverse) @ self.basis)[:, None] + self.shifts
        return images[np.arange(len(images)), lengths(images).argmin(axis=1)]


def rmsd(frames: Array, reference: Array, align: bool) -> Array:
    """[frames] Å, of [frames, atoms, 3] from [atoms, 3], after the best rigid motion if `align`."""
    if not align:
        return np.sqrt(((frames - reference) ** 2).sum(axis=2).mean(axis=1))
    frames, reference = frames - frames.mean(1, keepdims=True), reference - reference.mean(0)
    covariances = frames.transpose(0, 2, 1) @ reference
    singular = np.linalg.svd(covariances, compute_uv=False)
    singular[:, 2] *= np.sign(np.linalg.det(covariances))  # no mirror image
    squares = (frames**2).sum(axis=(1, 2)) + (reference**2).sum() - 2 * singular.sum(axis=1)
    return np.sqrt(squares.clip(0) / len(reference))
