"""Any ASE calculator as a potential."""

from collections.abc import Callable, Collection

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import CalculatorError

from models.batch import Batch
from models.potential import Output, Prediction


class CalculatorPotential:
    """A structure on which the calculator fails gets NaN, so that the rest of its batch goes on."""

    cutoff = 0.0
    outputs: frozenset[Output] = frozenset({"energy", "forces"})
    conservative = True
    device = torch.device("cpu")

    def __init__(self, attach: Callable[[Atoms], None]) -> None:
        """`attach` gives a calculator to atoms whose `info` holds their charge and spin."""
        self.attach = attach

    def __call__(self, batch: Batch, outputs: Collection[Output]) -> Prediction:
        energies = np.full(len(batch.conditions), np.nan)
        forces = np.full(batch.positions.shape, np.nan)
        for index, condition in enumerate(batch.conditions):
            own = batch.structure.numpy() == index
            atoms = Atoms(
                batch.numbers.numpy()[own],
                batch.positions.numpy()[own],
                cell=batch.cells[index].numpy(),
                pbc=batch.pbc[index].numpy(),
                info={
                    key: value for key, value in condition._asdict().items() if value is not None
                },
            )
            self.attach(atoms)
            try:
                forces[own] = atoms.get_forces()
                energies[index] = atoms.calc.results.get(
                    "free_energy", atoms.get_potential_energy()
                )
            except CalculatorError:
                continue
        return Prediction(torch.from_numpy(energies), torch.from_numpy(forces), None, None)
