"""Slabs cut from bulk crystals, in the manner of OC20."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.constraints import FixAtoms
from ase.data import atomic_numbers
from pydantic import BeforeValidator, Field

from models.errors import InputError
from strategies.draws import short_name
from strategies.extras import require
from strategies.section import Count, Positive, Several
from strategies.systems.builder import Builder
from strategies.systems.system import FIXED_TAG, SURFACE_TAG, Reader, System


def slab_system(name: str, atoms: Atoms, free: Any, vacuum: float) -> System:
    """`atoms` has its normal along z. `free` [atoms] says which may move."""
    atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True, info={"slab_id": name})
    atoms.cell[2] = 0, 0, np.ptp(atoms.positions[:, 2]) + vacuum
    atoms.positions[:, 2] += 1 - atoms.positions[:, 2].min()  # clear of the cell's face
    atoms.wrap()
    atoms.set_tags(np.where(free, SURFACE_TAG, FIXED_TAG))
    atoms.set_constraint(FixAtoms(mask=~free))
    return System(name, atoms, np.zeros(len(atoms), bool))


def _facets(value: Any) -> Any:
    """111, "010", [1, 1, 1], or a list of those."""
    is_one = not isinstance(value, list) or all(isinstance(i, int) and abs(i) < 10 for i in value)
    facets = [value] if is_one else value
    return [f if isinstance(f, list) else list(str(f).zfill(3)) for f in facets]


class Slabs(Builder):
    key = "bulk"
    bulk: Several[str]  # files, or elements in their usual crystals
    miller: Annotated[list[tuple[int, int, int]], BeforeValidator(_facets)] | None = None
    max_index: Annotated[Count, Field(le=4)] = 1  # without `miller`, every distinct facet up to it
    thickness: Annotated[Positive, Field(le=100)] = 7.0  # Å, at least
    width: Annotated[Positive, Field(le=100)] = 8.0  # Å, at least
    vacuum: Positive = 20.0  # Å
    free_depth: Positive = 2.0  # Å below the highest atom

    def structures(self, read: Reader, rng: np.random.Generator) -> Iterator[System]:
        require("pymatgen", "slabs", "Cutting slabs from bulks")
        for given in self.bulk:
            for crystal in _crystals(given, read):
                yield from self._cut(crystal)

    def _cut(self, crystal: Atoms) -> Iterator[System]:
        from pymatgen.core import Structure
        from pymatgen.core.surface import SlabGenerator, get_symmetrically_distinct_miller_indices
        from pymatgen.symmetry.analyzer import SpacegroupAnalyzer

        given = Structure(
            crystal.cell.array, crystal.numbers.tolist(), crystal.get_scaled_positions()
        )
        standard = SpacegroupAnalyzer(given, symprec=0.1).get_conventional_standard_structure()
        formula = crystal.get_chemical_formula(empirical=True)
        for facet in self.miller or get_symmetrically_distinct_miller_indices(
            standard, self.max_index
        ):
            if not any(facet):
                raise InputError("miller: (0, 0, 0) is not a facet.")
            cutter = SlabGenerator(
                standard, facet, self.thickness, 10, center_slab=True, max_normal_search=1
            )
            for slab in cutter.get_slabs(tol=0.3):
                for upside_down in (False,) if slab.is_symmetric() else (False, True):
                    atoms = self._upright(
                        Atoms(slab.atomic_numbers, slab.cart_coords, cell=slab.lattice.matrix),
                        upside_down,
                    )
                    heights = atoms.positions[:, 2]
                    shape = (
                        atoms.cell.cellpar().round(2).tolist(),
                        round(slab.shift, 3),
                        upside_down,
                    )
                    name = (
                        f"{formula}_{''.join(map(str, facet))}_{short_name(*shape, len(atoms))[:4]}"
                    )
                    yield slab_system(
                        name, atoms, heights > heights.max() - self.free_depth, self.vacuum
                    )

    def _upright(self, atoms: Atoms, upside_down: bool) -> Atoms:
        """With its normal along z, and repeated up to the width."""
        a, b = atoms.cell[:2][::-1] if upside_down else atoms.cell[:2]
        normal = np.cross(a, b)
        axes = np.array([a, np.cross(normal, a), normal])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        cell = np.array([a, b, normal]) @ axes.T
        upright = Atoms(atoms.numbers, atoms.positions @ axes.T, cell=cell.round(12))
        return upright.repeat([*np.ceil(self.width / upright.cell.lengths()[:2]).astype(int), 1])


def _crystals(given: str, read: Reader) -> list[Atoms]:
    try:
        crystals = (
            [bulk(given)] if given in atomic_numbers else [s.atoms for s in read(given, "all")]
        )
    except (ValueError, RuntimeError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"bulk: ASE cannot build a crystal of {given}. Give a file.") from error
    if not all(crystal.pbc.all() for crystal in crystals):
        raise InputError(f"{given} is not periodic in three directions, so it is not a bulk.")
    return crystals
