"""A starting structure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from ase import Atoms

from strategies.bonds import BondChange
from strategies.draws import short_name
from strategies.geometry import Array

FIXED_TAG, SURFACE_TAG, ADSORBATE_TAG = 0, 1, 2  # as in OC20 and AQCat25
NO_CHANGE = BondChange()


@dataclass(frozen=True)
class System:
    name: str
    atoms: Atoms  # its info and arrays hold only what stays true when the atoms move
    adsorbate: Array  # [atoms] which belong to it
    kind: str = "start"
    change: BondChange = NO_CHANGE  # of a reaction
    later: tuple[Atoms, ...] = ()  # in a reaction: any transition state, then the product

    @cached_property
    def identity(self) -> str:
        """Alike for a structure that has been through a file with eight decimals."""
        atoms = self.atoms
        state = atoms.info.get("charge", 0), atoms.info.get("spin")
        positions = (atoms.positions.round(8) + 0.0).tolist()
        return short_name(self.name, atoms.numbers.tolist(), positions, state, self.change)

    @classmethod
    def molecule(cls, name: str, atoms: Atoms) -> "System":
        return cls(name, atoms, np.zeros(len(atoms), bool))


# (a file, folder, glob or store; which frames of each trajectory) -> its structures
Reader = Callable[[str, Literal["all", "first", "last"]], list[System]]
