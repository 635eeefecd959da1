"""Slabs of a face-centred cubic lattice whose sites are filled at random."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from ase import Atoms
from ase.build import fcc100, fcc110, fcc111
from ase.data import atomic_numbers, covalent_radii, reference_states
from pydantic import BeforeValidator, Field

from models.errors import InputError
from strategies.draws import short_name
from strategies.geometry import lengths, near_pairs
from strategies.section import Count, Element, Many, Positive, Several, Whole
from strategies.systems.builder import Builder
from strategies.systems.slabs import slab_system
from strategies.systems.system import Reader, System

FACETS = {"111": fcc111, "100": fcc100, "110": fcc110}
PATIENCE = 2000  # draws in a row without a new slab
Repeat = Annotated[Count, Field(le=30)]


class Alloys(Builder):
    key = "alloy"
    alloy: Several[Element]
    count: Many = 1
    facet: Annotated[Literal["111", "100", "110"], BeforeValidator(str)] = "111"
    size: tuple[Repeat, Repeat, Repeat] = 3, 3, 4  # atoms along a and b; layers
    fixed_layers: Whole | None = None  # by default the lower half
    lattice: dict[Element, Positive] = {}  # Å; a slab takes the mean over its atoms
    vacuum: Positive = 20.0  # Å

    def structures(self, read: Reader, rng: np.random.Generator) -> Iterator[System]:
        build = FACETS[self.facet]
        sites = build("X", self.size, a=4.0, vacuum=10.0)
        fixed = self.size[2] // 2 if self.fixed_layers is None else self.fixed_layers
        seen: set[str] = set()
        for _ in range(self.count):
            for _ in range(PATIENCE):
                shares = rng.dirichlet(np.ones(len(self.alloy)))
                sites.symbols = rng.choice(self.alloy, len(sites), p=shares).tolist()
                if (pattern := _pattern(sites)) not in seen:
                    break
            else:
                raise InputError(
                    f"count is {self.count}, but only {len(seen)} different slabs of this size were"
                    " found. Lower it, or add elements or atoms."
                )
            seen.add(pattern)
            constant = np.mean([self.lattice.get(s) or _lattice_constant(s) for s in sites.symbols])
            atoms = build("X", self.size, a=constant, vacuum=10.0)
            atoms.numbers = sites.numbers
            name = f"{atoms.get_chemical_formula()}_{self.facet}_{pattern[:6]}"
            yield slab_system(name, atoms, atoms.get_tags() <= self.size[2] - fixed, self.vacuum)


def _pattern(sites: Atoms) -> str:
    """Equal for fillings that are shifted, turned or mirrored copies of each other."""
    pairs, vectors = near_pairs(sites, 6.0)
    kinds = 1000 * sites.get_tags() + sites.numbers
    around: list[list[tuple[int, float]]] = [[] for _ in sites]
    for (i, j), distance in zip(pairs.tolist(), lengths(vectors).round(2).tolist(), strict=True):
        around[i].append((int(kinds[j]), distance))
        around[j].append((int(kinds[i]), distance))
    return short_name(sorted(zip(kinds.tolist(), map(sorted, around), strict=True)))


def _lattice_constant(symbol: str) -> float:
    """Of the fcc lattice with the volume per atom of the element's own crystal."""
    number = atomic_numbers[symbol]
    match reference_states[number]:
        case {"symmetry": "fcc", "a": float(a)}:
            return a
        case {"symmetry": "bcc", "a": float(a)}:
            return a * 2 ** (1 / 3)
        case {"symmetry": "hcp", "a": float(a), "c/a": float(ratio)}:
            return a * (3**0.5 * ratio) ** (1 / 3)
    return float(8**0.5 * covalent_radii[number])
