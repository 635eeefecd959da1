"""Molecules by name or from SMILES, and reactions from SMIRKS."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from ase import Atoms
from ase.collections import g2
from ase.data import atomic_numbers
from pydantic import Field

from models.errors import InputError
from strategies.bonds import BondChange, Pair
from strategies.draws import short_name
from strategies.geometry import lengths
from strategies.section import Count, Several
from strategies.systems.builder import Builder
from strategies.systems.embedding import embed, parse_smiles
from strategies.systems.system import Reader, System

Conformers = Annotated[Count, Field(le=1000)]
ARRANGEMENTS = 20  # tried for each start of a reaction


def _name(atoms: Atoms, text: str) -> str:
    return f"{atoms.get_chemical_formula()}_{short_name(text)[:4]}"


class NamedMolecules(Builder):
    key = "molecule"
    molecule: Several[str]  # from ASE's G2 collection, or single atoms

    def structures(self, read: Reader, rng: np.random.Generator) -> Iterator[System]:
        for name in self.molecule:
            if name not in (*g2.names, *atomic_numbers):
                raise InputError(f"ASE knows no molecule called {name}. Use `smiles` or `file`.")
            yield System.molecule(name, g2[name] if name in g2.names else Atoms(name))


class Smiles(Builder):
    key = "smiles"
    smiles: Several[str]
    conformers: Conformers = 1

    def structures(self, read: Reader, rng: np.random.Generator) -> Iterator[System]:
        for text in self.smiles:
            for number, atoms in enumerate(embed(_real(text), self.conformers, rng)):
                yield System.molecule(f"{_name(atoms, text)}-{number}", atoms)


class Smirks(Builder):
    key = "smirks"
    smirks: Several[str]
    conformers: Conformers = 1

    def structures(self, read: Reader, rng: np.random.Generator) -> Iterator[System]:
        for text in self.smirks:
            sides = text.split(">")
            if len(sides) != 3:
                raise InputError(f"'{text}' is not a reaction. Write reactants>>products.")
            reactant = _real(sides[0])
            change = _mapped_change(reactant, _real(sides[2]), text)
            pairs = np.array(change.formed, dtype=int).reshape(-1, 2)
            # Those starts are best in which the atoms to be joined already face each other.
            starts = sorted(
                embed(reactant, ARRANGEMENTS * self.conformers, rng),
                key=lambda atoms: lengths(np.diff(atoms.positions[pairs], axis=1)).sum(),
            )
            for number, atoms in enumerate(starts[: self.conformers]):
                atoms.info["group"] = name = _name(atoms, text)
                yield replace(System.molecule(f"{name}-{number}", atoms), change=change)


def _real(smiles: str) -> Any:
    molecule = parse_smiles(smiles)
    if not all(atom.GetAtomicNum() for atom in molecule.GetAtoms()):
        raise InputError(f"'{smiles}' has a `*`, which only an adsorbate may have.")
    return molecule


def _mapped_change(reactant: Any, product: Any, text: str) -> BondChange:
    """In the reactant's numbering. Only the atoms whose bonds change need be mapped."""

    def mapped(molecule: Any) -> dict[int, Any]:
        atoms = [atom for atom in molecule.GetAtoms() if atom.GetAtomMapNum()]
        if len({atom.GetAtomMapNum() for atom in atoms}) < len(atoms):
            raise InputError(f"'{text}' uses a map number twice on one side. Renumber it.")
        return {atom.GetAtomMapNum(): atom for atom in atoms}

    def unmapped_neighbours(atom: Any) -> list[int]:
        return sorted(n.GetAtomicNum() for n in atom.GetNeighbors() if not n.GetAtomMapNum())

    def bonds(atoms: dict[int, Any]) -> set[Pair]:
        return {
            (before[number].GetIdx(), before[other.GetAtomMapNum()].GetIdx())
            for number, atom in atoms.items()
            for other in atom.GetNeighbors()
            if other.GetAtomMapNum() > number
        }

    before, after = mapped(reactant), mapped(product)
    elements = [{n: atom.GetAtomicNum() for n, atom in side.items()} for side in (before, after)]
    if elements[0] != elements[1] or reactant.GetNumAtoms() != product.GetNumAtoms():
        raise InputError(f"'{text}' does not have the same atoms and map numbers on both sides.")
    for number, atom in before.items():
        if unmapped_neighbours(atom) != unmapped_neighbours(after[number]):
            raise InputError(
                f"'{text}': atom {number} gains or loses an atom that has no map number. Map every"
                " atom that moves, hydrogen too, as in [H:3]."
            )
    change = BondChange.of(bonds(after) - bonds(before), bonds(before) - bonds(after))
    if not change.pairs:
        raise InputError(
            f"'{text}' forms and breaks no bond between mapped atoms. Map those that react."
        )
    return change
