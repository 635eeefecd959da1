"""From SMILES to three dimensions, by RDKit."""

from typing import Any

import numpy as np
from ase import Atoms

from models.errors import InputError
from strategies.extras import require
from strategies.geometry import lengths

CONTACT = 2.5  # Å between the nearest atoms of two molecules
DISTINCT = 0.3  # Å of RMSD over heavy atoms, between conformers


def parse_smiles(smiles: str) -> Any:
    """With every hydrogen atom explicit. Those that are written out keep their place."""
    require("rdkit", "molecules", "Building from SMILES")
    from rdkit import Chem, rdBase

    settings: Any = Chem.SmilesParserParams()
    settings.removeHs = False
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles, settings)
    if molecule is None or not molecule.GetNumAtoms():
        raise InputError(f"'{smiles}' is not valid SMILES. Check its brackets, rings and valences.")
    return Chem.AddHs(molecule)


def embed(molecule: Any, count: int, rng: np.random.Generator) -> list[Atoms]:
    """Up to `count` distinct conformers, with the charge and spin that the SMILES implies."""
    from rdkit import Chem

    members: list[tuple[int, ...]] = []
    fragments = Chem.GetMolFrags(molecule, asMols=True, fragsMolAtomMapping=members)
    shapes = [_conformers(fragment, count, rng) for fragment in fragments]
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    charge = Chem.GetFormalCharge(molecule)
    # RDKit's count of radical electrons means little on metals, and it takes O=O for a singlet.
    unpaired = sum(
        atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms() if atom.GetAtomicNum() < 21
    )
    unpaired += 2 * sum(Chem.MolToSmiles(_unmapped(fragment)) == "O=O" for fragment in fragments)
    unpaired += (sum(numbers) - charge - unpaired) % 2
    structures = []
    for turn in range(count if len(fragments) > 1 else len(shapes[0])):
        positions = np.zeros((len(numbers), 3))
        positions[np.concatenate(members)] = _gathered([s[turn % len(s)] for s in shapes], rng)
        structures.append(Atoms(numbers, positions, info={"charge": charge, "spin": unpaired + 1}))
    return structures


def _unmapped(fragment: Any) -> Any:
    copy = type(fragment)(fragment)
    for atom in copy.GetAtoms():
        atom.SetAtomMapNum(0)
    return copy


def _conformers(fragment: Any, count: int, rng: np.random.Generator) -> list[Any]:
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

    settings: Any = rdDistGeom.ETKDGv3()
    settings.randomSeed, settings.pruneRmsThresh = int(rng.integers(1, 2**31 - 1)), DISTINCT
    with rdBase.BlockLogs():
        if not rdDistGeom.EmbedMultipleConfs(fragment, 3 * count, settings):
            raise InputError(
                f"RDKit finds no geometry for {Chem.MolToSmiles(fragment)}. Give a file."
            )
        if rdForceFieldHelpers.UFFHasAllMoleculeParams(fragment):
            rdForceFieldHelpers.UFFOptimizeMoleculeConfs(fragment, maxIters=50)
    return [conformer.GetPositions() for conformer in fragment.GetConformers()][:count]


def _gathered(fragments: list[Any], rng: np.random.Generator) -> Any:
    """Brings each fragment in from a random side, until it is near those before it."""
    positions = fragments[0] - fragments[0].mean(axis=0)
    for fragment in fragments[1:]:
        side = rng.standard_normal(3)
        moved = fragment - fragment.mean(axis=0)
        while lengths(positions[:, None] - moved).min() < CONTACT:
            moved = moved + 0.1 * side / lengths(side)
        positions = np.concatenate([positions, moved])
    return positions
