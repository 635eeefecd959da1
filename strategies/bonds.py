"""Which atoms are bonded, and what a reaction changes."""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from strategies.draws import short_name
from strategies.geometry import lengths, near_pairs, radii_sums

Pair = tuple[int, int]  # the lower index first
# Times the sum of covalent radii, as in OMol25's code. Its paper says Å, by a slip.
FORMED, BROKEN = 1.2, 1.5
HALFWAY = (FORMED + BROKEN) / 2


def bonds(atoms: Atoms, ratio: float = FORMED) -> set[Pair]:
    pairs, vectors = near_pairs(atoms, 2 * ratio * covalent_radii[atoms.numbers].max())
    bonded = pairs[lengths(vectors) < ratio * radii_sums(atoms.numbers, pairs)]
    return {(i, j) for i, j in np.sort(bonded).tolist() if i != j}


class BondChange(NamedTuple):
    formed: tuple[Pair, ...] = ()
    broken: tuple[Pair, ...] = ()

    @classmethod
    def of(cls, formed: Collection[Pair], broken: Collection[Pair]) -> Self:
        return cls(*(tuple(sorted((min(p), max(p)) for p in side)) for side in (formed, broken)))

    @classmethod
    def between(cls, reactant: Atoms, product: Atoms) -> Self:
        """A bond that only stretches past the threshold, or shrinks to it, is no change."""
        return cls.of(
            bonds(product) - bonds(reactant, HALFWAY), bonds(reactant) - bonds(product, HALFWAY)
        )

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.formed + self.broken

    def reversed(self) -> "BondChange":
        return BondChange(self.broken, self.formed)

    def describe(self, atoms: Atoms) -> str:
        """Such as "+C0-H2 -H2-H3"."""
        return " ".join(
            f"{sign}{atoms.symbols[i]}{i}-{atoms.symbols[j]}{j}"
            for sign, side in zip("+-", self, strict=True)
            for i, j in side
        )


def environments(atoms: Atoms, bonded: Collection[Pair]) -> list[str]:
    """A name for each atom's surroundings, four bonds deep. Equivalent atoms share theirs."""
    neighbours: list[list[int]] = [[] for _ in atoms]
    for i, j in bonded:
        neighbours[i].append(j)
        neighbours[j].append(i)
    names = list(atoms.symbols)
    for _ in range(4):
        names = [
            short_name(name, sorted(names[j] for j in around))
            for name, around in zip(names, neighbours, strict=True)
        ]
    return names


def species(atoms: Atoms, bonded: Collection[Pair]) -> str:
    """A name for the bond graph that does not depend on the atoms' order."""
    return short_name(sorted(environments(atoms, bonded)))
