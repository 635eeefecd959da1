"""Refuses geometries that no potential can evaluate."""

import numpy as np
from scipy.spatial import KDTree

from lab.data.frame import Array
from models.errors import InputError

MAX_ATOMS = 100_000
LEAST_DISTANCE = 0.01  # Å
LEAST_PERIOD = 0.5  # Å between periodic images of a plane


def check_geometry(positions: Array, cell: Array, pbc: Array) -> None:
    if not 0 < len(positions) <= MAX_ATOMS:
        raise InputError(f"it has {len(positions)} atoms; a frame holds 1 to {MAX_ATOMS}")
    if not (np.isfinite(positions).all() and np.isfinite(cell).all()):
        raise InputError("its positions or cell hold NaN or infinity. Remove the frame")
    if pbc.any():
        periodic = cell[pbc]
        metric = periodic @ periodic.T
        if (
            np.linalg.det(metric) < 1e-12
            or np.linalg.inv(metric).diagonal().max() > LEAST_PERIOD**-2
        ):
            raise InputError(
                f"it is periodic, but its cell is missing or thinner than {LEAST_PERIOD} Å. "
                "Give the cell in Å, or set pbc to false"
            )
    if overlaps := KDTree(positions).query_pairs(LEAST_DISTANCE):
        raise InputError("atoms {} and {} are in the same place. Remove one".format(*min(overlaps)))
