"""Tells a slab, and which slab, from the atoms and cell alone.

Where two slabs cannot be told apart they get one id. That costs a slab; the opposite would leak.
"""

from collections import Counter

import numpy as np
from ase.cell import Cell
from ase.data import atomic_numbers, covalent_radii
from ase.formula import Formula
from ase.symbols import Symbols
from vesin import NeighborList

from lab.data.frame import Array, Frame
from lab.files import digest

LEAST_VACUUM = 6.0  # Å
LAYER_THICKNESS = 0.5  # Å
BOND_TOLERANCE = 1.25  # times the sum of covalent radii
# Adsorbates are made of these, and a lattice's own oxygen cannot be told from an adsorbed one.
LIGHT = [atomic_numbers[symbol] for symbol in ("H", "C", "N", "O", "F", "S", "Cl")]


def hill_formula(numbers: Array) -> str:
    return str(Formula.from_dict(Counter(Symbols(numbers))).format("hill"))


def tagged_adsorbate(frame: Frame) -> Array | None:
    """[atoms]. OC20 tags the adsorbate 2; ASE numbers the layers from 1 and leaves it 0."""
    tags = frame.arrays.get("tags")
    if tags is None or not tags.any():
        return None
    free, counts = frame.free, np.bincount(tags.clip(0), minlength=3)
    open_catalyst = tags.max() <= 2 and counts[0] and free[tags == 2].all()
    if open_catalyst and (not free[tags == 0].all() or counts[0] >= counts[2]):
        return tags == 2
    return (tags == 0) & free


def may_be_adsorbate(frame: Frame) -> Array:
    """[atoms]."""
    light, tagged = np.isin(frame.numbers, LIGHT), tagged_adsorbate(frame)
    return light if tagged is None else light | tagged


def is_bare(frame: Frame) -> bool:
    tagged = tagged_adsorbate(frame)
    return not (may_be_adsorbate(frame) if tagged is None else tagged).any()


def filled_directions(positions: Array, cell: Cell, pbc: Array) -> Array:
    """[3] whether each is periodic and has no vacuum. `cell` must be complete."""
    fractions = np.sort(cell.scaled_positions(positions) % 1, axis=0)
    gaps = np.diff(fractions, axis=0, append=fractions[:1] + 1).max(axis=0)
    return pbc & (gaps / cell.reciprocal().lengths() < LEAST_VACUUM)


def slab_id(frame: Frame) -> str | None:
    """None unless the structure is open along exactly one axis."""
    if frame.pbc.sum() < 2:
        return None
    own = ~may_be_adsorbate(frame)
    cell = Cell(frame.cell).complete()
    in_plane = filled_directions(frame.positions[own if own.any() else ~own], cell, frame.pbc)
    if in_plane.sum() != 2:
        return None
    a, b = cell[in_plane]
    mesh = [
        f"{x:.2f}"
        for x in (*sorted(np.linalg.norm([a, b], axis=1)), np.linalg.norm(np.cross(a, b)))
    ]
    fixed = own & ~frame.free
    pattern = _top_layer(frame, fixed, np.cross(a, b)) if fixed.any() else []
    formula = hill_formula(frame.numbers[own]) or "slab"
    return f"{formula}-{digest([mesh, hill_formula(frame.numbers[fixed]), pattern])[:6]}"


def _top_layer(frame: Frame, fixed: Array, normal: Array) -> list[list[int]]:
    """Each element of the fixed layer next to the surface, with its neighbours in that layer.

    It tells arrangements of one alloy apart, and is alike in any atom order and at any step.
    """
    heights = frame.positions @ normal / np.linalg.norm(normal)
    distances = np.abs(heights[fixed, None] - heights[frame.free]).min(axis=1, initial=np.inf)
    layer = fixed & (np.abs(heights - heights[fixed][distances.argmin()]) < LAYER_THICKNESS)
    numbers = frame.numbers[layer].astype(int)
    reach = 2 * BOND_TOLERANCE * covalent_radii[numbers].max()
    search = NeighborList(cutoff=reach, full_list=True, n_threads=1)
    first, second = search.compute(frame.positions[layer], frame.cell, frame.pbc, "ij")
    return sorted(
        [int(z), *sorted(numbers[second[first == i]].tolist())] for i, z in enumerate(numbers)
    )
