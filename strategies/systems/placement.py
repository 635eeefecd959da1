"""Puts an adsorbate on the upper face of a slab, at heuristic or random sites."""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.spatial import Delaunay

from models.errors import InputError
from strategies.geometry import Array, lengths
from strategies.systems.system import ADSORBATE_TAG, FIXED_TAG, SURFACE_TAG, System

GAP = 0.1  # Å beyond covalent contact, as in OC20
TOP_LAYER = 1.0  # Å below the highest atom, for heuristic sites
TILT = 20.0  # degrees at most, at random sites
LEAST_VACUUM = 4.0  # Å that must stay clear above the adsorbate


def placements(
    bare: System, adsorbate: System, rule: str, count: int | None, rng: np.random.Generator
) -> Iterator[System]:
    slab = _in_one_piece(bare)
    sites = _heuristic_sites(slab) if rule == "heuristic" else None
    for number in range(count or 1) if sites is None else rng.permutation(len(sites))[:count]:
        molecule = adsorbate.atoms.copy()
        if sites is None:
            molecule.rotate(rng.uniform(0, TILT), "x")
        molecule.rotate(rng.uniform(0, 360), "z")
        molecule.positions[:, :2] += (
            rng.random(2) @ slab.cell[:2, :2] if sites is None else sites[number]
        )
        molecule.positions[:, 2] += _resting_height(slab, molecule)
        molecule.set_tags(ADSORBATE_TAG)
        atoms = slab + molecule
        if atoms.pbc[2] and atoms.cell[2, 2] - np.ptp(atoms.positions[:, 2]) < LEAST_VACUUM:
            raise InputError(f"{bare.name} has too little vacuum for {adsorbate.name}. Add some.")
        atoms.info["adsorbate"] = adsorbate.name
        name = f"{bare.name}-{adsorbate.name}{'-ts' * (adsorbate.kind == 'ts')}-{number}"
        yield System(name, atoms, atoms.get_tags() == ADSORBATE_TAG, adsorbate.kind)


def _in_one_piece(bare: System) -> Atoms:
    """A copy with OC20's tags, whose layers are not parted by the cell's face."""
    slab = bare.atoms.copy()
    if not slab.pbc[:2].all() or np.abs(slab.cell[:2, 2]).max() > 1e-3:
        raise InputError(
            f"{bare.name} is not a slab with its normal along z, so it takes no adsorbate."
        )
    if slab.pbc[2]:
        heights = slab.positions[:, 2] / slab.cell[2, 2]
        order = np.sort(heights % 1)
        lowest = np.roll(order, -1)[np.diff(order, append=order[0] + 1).argmax()]
        slab.positions -= np.floor(heights - lowest + 1e-9)[:, None] * slab.cell[2]
    pushes = np.ones((len(slab), 3))
    for constraint in slab.constraints:
        constraint.adjust_forces(slab, pushes)
    own = np.where(pushes.any(axis=1), SURFACE_TAG, FIXED_TAG)
    slab.set_tags(np.where(bare.adsorbate, ADSORBATE_TAG, own))
    return slab


def _tiled(slab: Atoms, reach: float) -> tuple[Array, Array]:
    """Positions and numbers of the cell's atoms and of their images within `reach` of it."""
    plane = slab.cell[:2, :2]
    spans = np.ceil(reach * lengths(np.linalg.inv(plane).T)).astype(int)
    shifts = np.array(list(product(*(range(-n, n + 1) for n in spans)))) @ slab.cell[:2]
    inside = slab.positions - np.floor(slab.positions[:, :2] @ np.linalg.inv(plane)) @ slab.cell[:2]
    return (shifts[:, None] + inside).reshape(-1, 3), np.tile(slab.numbers, len(shifts))


def _resting_height(slab: Atoms, molecule: Atoms) -> float:
    """How far to lift the molecule so that, lowered from above, it has just come into contact."""
    positions, numbers = _tiled(slab, 4.0 + np.ptp(molecule.positions[:, :2], axis=0).max())
    offsets = positions - molecule.positions[:, None]
    contact = covalent_radii[molecule.numbers, None] + covalent_radii[numbers] + GAP
    room = contact**2 - (offsets[..., :2] ** 2).sum(axis=2)
    touching = (offsets[..., 2] + np.sqrt(room.clip(0)))[room > 0]
    # A small atom over a wide hollow would otherwise sink into the slab.
    surface = positions[(offsets[..., :2] ** 2).sum(axis=2).min(axis=0) < 3.0**2, 2]
    floor = (
        (surface if len(surface) else positions[:, 2]).max() + 0.5 - molecule.positions[:, 2].min()
    )
    return float(touching.max(initial=floor))


def _heuristic_sites(slab: Atoms) -> Array:
    """[sites, 2] Å: each distinct top, bridge and hollow site."""
    positions, numbers = _tiled(slab, 6.0)
    height = slab.positions[slab.get_tags() != ADSORBATE_TAG, 2].max()
    tops = positions[np.abs(positions[:, 2] - height) < TOP_LAYER, :2]
    corners = tops[Delaunay(tops).simplices]  # [triangles, 3, 2]
    # A triangle's longest side is a square's diagonal where the hollow is fourfold.
    bridges = [corners[:, list(side)].mean(axis=1) for side in combinations(range(3), 2)]
    sides = np.sort(lengths(corners - np.roll(corners, 1, axis=1)) ** 2)
    acute = sides[:, 2] < 0.9 * sides[:, :2].sum(axis=1)
    sites = np.concatenate([tops, *bridges, corners[acute].mean(axis=1)])
    fractions = sites @ np.linalg.inv(slab.cell[:2, :2]) + 1e-6
    distinct = {}
    for site in sites[((fractions >= 0) & (fractions < 1)).all(axis=1)]:
        distances = (lengths(positions - [*site, height]) + 0.0123).round(1)
        near = distances < 4.0
        distinct[tuple(sorted(zip(distances[near], numbers[near], strict=True)))] = site
    return np.array([distinct[key] for key in sorted(distinct)])
