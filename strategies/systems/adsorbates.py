"""Adsorbates, upright and ready to be placed: stable ones, and transition states."""

from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from ase import Atoms
from ase.collections import g2
from ase.formula import Formula
from pydantic import Field, model_validator

from models.errors import InputError
from strategies.bonds import bonds
from strategies.geometry import Array, lengths
from strategies.section import Listed, Positive, Section, Whole
from strategies.systems.embedding import embed, parse_smiles
from strategies.systems.system import Reader, System

# Common intermediates that ASE's collection knows by another name, or not at all.
IN_ASE = {
    "CH2": "CH2_s3B1d",
    "CH3": "CH4",
    "CHO": "HCO",
    "CH2O": "H2CO",
    "OCH3": "CH3O",
    "OH2": "H2O",
}
SMILES = {
    "OOH": "*OO",
    "COOH": "*C(=O)O",
    "HCOO": "*OC=O",
    "COH": "*[C]O",
    "CHOH": "*[CH]O",
    "CH2OH": "*CO",
    "NNH": "*N=N",
    "NOH": "*[N]O",
}


class Adsorbate(Section):
    name: str | None = None
    smiles: str | None = None  # `*` marks a bond to the surface
    file: str | None = None
    binding: Listed[Whole] = []  # the atoms that face the surface
    stretch: tuple[Whole, Whole] | None = None  # the bond that a transition state breaks
    factor: Annotated[Positive, Field(ge=1)] = 1.6  # of that bond's length
    is_ts: bool = False  # the file holds a transition state

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if not (self.name or self.smiles or self.file) or (self.smiles and self.file):
            raise ValueError("an adsorbate needs a name, a smiles or a file")
        return self

    @property
    def label(self) -> str:
        return self.model_dump_json(exclude={"file"}, exclude_defaults=True)

    def build(self, read: Reader, rng: np.random.Generator) -> System:
        """Its binding atoms are centred on the origin, and the rest points along z."""
        atoms, binding = self._geometry(read, rng)
        name = (self.name or "").lstrip("*") or atoms.get_chemical_formula()
        binding = self.binding or list(self.stretch or binding)
        if max([*binding, *(self.stretch or ())]) >= len(atoms):
            raise InputError(f"adsorbate {name}: its atoms are numbered 0 to {len(atoms) - 1}.")
        if self.stretch:
            _stretch(atoms, *self.stretch, self.factor)
        atoms.positions -= atoms.positions[binding].mean(axis=0)
        _stand_up(atoms, binding)
        system = System.molecule(name, atoms)
        return replace(system, kind="ts") if self.stretch or self.is_ts else system

    def _geometry(self, read: Reader, rng: np.random.Generator) -> tuple[Atoms, list[int]]:
        if self.file:
            atoms = read(self.file, "all")[0].atoms
            return Atoms(atoms.numbers, atoms.positions), [0]
        name = (self.name or "").lstrip("*")
        if smiles := self.smiles or SMILES.get(name):
            molecule = parse_smiles(smiles)
            stars = [atom for atom in molecule.GetAtoms() if not atom.GetAtomicNum()]
            anchors = [other.GetIdx() for star in stars for other in star.GetNeighbors()]
            for star in stars:
                star.SetAtomicNum(1)
            real = [
                i for i in range(molecule.GetNumAtoms()) if i not in {s.GetIdx() for s in stars}
            ]
            return embed(molecule, 1, rng)[0][real], sorted({real.index(i) for i in anchors}) or [0]
        return _named(name), [0]


def _named(name: str) -> Atoms:
    """The first atom written binds; hydrogen only if there is no other."""
    try:
        formula = Formula(name, strict=True)
    except ValueError:
        formula = Formula()
    if len(formula) == 1:
        return Atoms(name)
    if (key := IN_ASE.get(name, name)) not in g2.names:
        raise InputError(
            f"No adsorbate is called {name}. Give it as {{smiles: ...}} or {{file: ...}}."
        )
    atoms = g2[key]
    written = sorted(dict.fromkeys([*formula, *atoms.symbols]), key=lambda symbol: symbol == "H")
    order = np.argsort([written.index(symbol) for symbol in atoms.symbols], kind="stable")
    order = order[
        : len(formula) or None
    ]  # a bound methyl is a methane less one hydrogen, and not flat
    return Atoms(atoms.numbers[order], atoms.positions[order])


def _stretch(atoms: Atoms, first: int, second: int, factor: float) -> None:
    """Moves the second atom, with all that hangs on it."""
    bonded = bonds(atoms)
    if (pair := (min(first, second), max(first, second))) not in bonded:
        raise InputError(f"stretch: atoms {first} and {second} of {atoms.symbols} are not bonded.")
    moving = {second}
    for _ in atoms:
        moving |= {k for bond in bonded - {pair} if moving & set(bond) for k in bond} - {first}
    atoms.positions[list(moving)] += (factor - 1) * (
        atoms.positions[second] - atoms.positions[first]
    )


def _stand_up(atoms: Atoms, binding: list[int]) -> None:
    """Two binding atoms come to lie level."""

    def turn(vector: Array, onto: str) -> None:
        if lengths(vector) > 1e-3:
            atoms.rotate(vector, onto)

    turn(atoms.positions[binding[-1]] - atoms.positions[binding[0]], "x")
    # Directions, weighted to the nearest atoms: a long chain must not tip a short branch down.
    distances = lengths(atoms.positions).clip(min=0.5)
    bulk = (atoms.positions / distances[:, None] ** 4).sum(axis=0)
    if len(binding) == 1:
        turn(bulk, "z")
    else:
        atoms.rotate(np.degrees(np.arctan2(bulk[1], bulk[2])), "x")
