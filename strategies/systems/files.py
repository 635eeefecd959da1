"""Starting structures and reactions from the user's files."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from models.errors import InputError
from strategies.bonds import BondChange
from strategies.section import Several
from strategies.systems.builder import Builder
from strategies.systems.system import Reader, System


class Files(Builder):
    key = "file"
    file: Several[str]
    frames: Literal["all", "first", "last"] = "all"  # of each trajectory

    def structures(self, read: Reader, rng: np.random.Generator) -> Iterable[System]:
        return [system for path in self.file for system in read(path, self.frames)]


class ReactionFiles(Builder):
    """One file or several that hold, in order: the reactant, any transition state, the product."""

    key = "reaction"
    reaction: Several[str]

    def structures(self, read: Reader, rng: np.random.Generator) -> Iterable[System]:
        reactant, *later = (system for path in self.reaction for system in read(path, "all"))
        place = ", ".join(self.reaction)
        if len(later) not in (1, 2):
            raise InputError(
                f"{place} holds {len(later) + 1} structures. A reaction is the reactant, then"
                " the transition state if there is one, then the product."
            )
        if any(not np.array_equal(s.atoms.numbers, reactant.atoms.numbers) for s in later):
            raise InputError(f"{place}: the structures must list the same atoms in the same order.")
        if any(
            not np.allclose(s.atoms.cell, reactant.atoms.cell) for s in later if s.atoms.pbc.any()
        ):
            raise InputError(f"{place}: the structures must have the same cell.")
        change = BondChange.between(reactant.atoms, later[-1].atoms)
        reactant.atoms.info.setdefault("group", reactant.name)
        return [replace(reactant, change=change, later=tuple(system.atoms for system in later))]
