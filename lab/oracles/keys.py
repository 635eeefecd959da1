"""A label's key: equal for two requests exactly when one answer serves both."""

import hashlib

import numpy as np
from ase.cell import Cell

from lab.data.frame import Array, Frame

GRID = 1e-5  # Å


def _coarse(values: Array) -> bytes:
    """The odd offset keeps round numbers away from the grid's edges."""
    return np.floor(values / GRID + 0.31415926535).astype(np.int64).tobytes()


def structure_key(frame: Frame, method: str = "") -> str:
    """Of the geometry, charge, spin and initial moments. Constraints and names do not count.

    A structure keeps its key when it is wrapped into its cell, or saved with ASE's eight decimals.
    """
    positions, cell = frame.positions.round(8), frame.cell.round(8) * frame.pbc[:, None]
    if frame.pbc.any():
        fractions = Cell(cell).complete().scaled_positions(positions)
        positions = positions - (np.floor(fractions + 0.0123456789) * frame.pbc) @ cell
    charge, spin = int(frame.info.get("charge", 0)), int(frame.info.get("spin", 0))
    if not spin and not frame.pbc.any():
        spin = 1 + (int(frame.numbers.sum()) - charge) % 2
    moments = frame.arrays.get("initial_magmoms", np.zeros(len(positions))).round(8)
    parts = frame.numbers.tobytes(), *map(_coarse, (positions, cell, moments))
    return hashlib.sha256(repr((method, charge, spin)).encode() + b"".join(parts)).hexdigest()[:20]
