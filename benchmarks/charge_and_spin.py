"""Gaps between charge and spin states of the same geometries, labelled by GFN2-xTB."""

import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from tblite.ase import TBLite

import lab
from benchmarks.common import header, row, spread
from benchmarks.rmd17 import over_seeds

# Each has a low π* orbital. Without one, as in methanol, xTB's anion and triplet jump between
# states.
MOLECULES = ("H2CO", "C2H4", "CH3CHO", "butadiene")
STATES = {"neutral": (0, 1), "cation": (1, 2), "anion": (-1, 2), "triplet": (0, 3)}


def labelled_states(seeds, molecules=MOLECULES):
    """Each rattled geometry in every state, in the order of STATES."""
    frames = []
    for name in molecules:
        for seed in seeds:
            for charge, spin in STATES.values():
                atoms = molecule(name)
                atoms.rattle(0.04, seed=seed)
                atoms.calc = TBLite(
                    charge=charge, multiplicity=spin, spin_polarization=1.0, verbosity=0
                )
                atoms.calc = SinglePointCalculator(
                    atoms, energy=atoms.get_potential_energy(), forces=atoms.get_forces()
                )
                atoms.info = {
                    "sid": f"{name}{seed}",
                    "kind": "rattled",
                    "charge": charge,
                    "spin": spin,
                }
                frames.append(atoms)
    return frames


def gaps(energies):
    """[geometries, states - 1] in meV above the neutral singlet."""
    by_state = 1000 * np.reshape(energies, (-1, len(STATES)))
    return by_state[:, 1:] - by_state[:, :1]


def main():
    test = labelled_states(range(100, 110))
    expected = gaps([atoms.get_potential_energy() for atoms in test])
    header("gap MAE, meV", *list(STATES)[1:], "force MAE, meV/Å")
    row("mean size of the gap", *np.abs(expected).mean(0).tolist(), "")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ase.io.write(folder / "train.xyz", labelled_states(range(40)))
        ase.io.write(folder / "test.xyz", test)
        config = {
            "data": {"train": folder / "train.xyz", "test": folder / "test.xyz"},
            "train": {"steps": 1000, "batch_size": 8},
        }
        for conditioning in ("auto", "none"):
            table = over_seeds(config, f"model.conditioning={conditioning}", out=folder / "runs")
            errors = [
                np.abs(gaps(lab.predict(path, test)[0]) - expected).mean(0)
                for path in table["path"]
            ]
            row(
                f"conditioning {conditioning}",
                *map(spread, np.transpose(errors)),
                spread(table["test_force_mae"]),
            )


if __name__ == "__main__":
    main()
