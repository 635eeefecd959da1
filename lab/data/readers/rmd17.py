"""rMD17's .npz, which is in kcal/mol."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator

from models.errors import InputError

EV = units.kcal / units.mol
REQUIRED = ("nuclear_charges", "coords", "energies", "forces")


def read(path: Path) -> Iterator[Atoms]:
    with np.load(path, allow_pickle=False) as archive:
        if not set(REQUIRED) <= set(archive):
            raise InputError(
                f"rMD17's layout needs {', '.join(REQUIRED)}; this has {', '.join(archive)}"
            )
        data = dict(archive)
    count = len(data["coords"])
    # The frames are shuffled. In order of time, a block of them is a stretch of the trajectory.
    times = data.get("old_indices", np.arange(count))
    for row in np.argsort(times, kind="stable"):
        atoms = Atoms(data["nuclear_charges"], data["coords"][row])
        atoms.info.update(sid=path.stem, kind="md", is_standalone=True, old_index=times[row])
        if "old_energies" in data and "old_forces" in data:
            atoms.info["old_energies"] = data["old_energies"][row] * EV
            atoms.new_array("old_forces", data["old_forces"][row] * EV)
        atoms.calc = SinglePointCalculator(
            atoms, energy=data["energies"][row] * EV, forces=data["forces"][row] * EV
        )
        yield atoms
