"""Predictions for ASE structures: batched, or one at a time as a calculator."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from lab.data.frame import Array
from lab.data.geometry import check_geometry
from lab.data.metadata import Metadata
from lab.model_files.loading import Model, load_model
from lab.training.hardware import best_device
from models.batch import Batch, Graph, in_chunks
from models.condition import Condition
from models.errors import InputError, at
from models.learned import LearnedPotential
from models.potential import Output


def condition_for(model: LearnedPotential, atoms: Atoms, fidelity: str | None) -> Condition:
    """Raises `InputError` if the model has no ground for a prediction."""
    asked, numbers = Metadata.of(atoms.info).condition(atoms.numbers), atoms.numbers.tolist()
    condition = model.domain.complete(asked._replace(fidelity=fidelity or asked.fidelity), numbers)
    model.domain.require(condition, numbers)
    return condition


def knows(model: LearnedPotential, atoms: Atoms) -> bool:
    try:
        condition_for(model, atoms, None)
    except InputError:
        return False
    return True


def _graph(model: LearnedPotential, atoms: Atoms, place: str, fidelity: str | None) -> Graph:
    with at(place):
        check_geometry(atoms.positions, atoms.cell.array, atoms.pbc)
        condition = condition_for(model, atoms, fidelity)
    return Graph.build(
        atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, model.cutoff, condition
    )


def predict(
    model: Model, structures: Iterable[Atoms], *, fidelity: str | None = None
) -> tuple[Array, list[Array]]:
    """Energies in eV and, for each structure, forces in eV/Å, with no constraint applied.

    Fidelity, spin treatment, charge and spin come from each structure's `info`. `fidelity`
    overrides it.
    """
    potential = load_model(model).to(best_device())
    listed = [structures] if isinstance(structures, Atoms) else structures
    graphs = (
        _graph(potential, atoms, f"structure {i}", fidelity) for i, atoms in enumerate(listed)
    )
    energies, forces = [], []
    for chunk in in_chunks(graphs, lambda graph: graph, potential.device):
        predicted = potential(Batch.of(chunk, potential.device))
        energies.extend(predicted.energy.tolist())
        ends = np.cumsum([len(graph.numbers) for graph in chunk])
        forces.extend(np.split(predicted.forces.cpu().numpy(), ends[:-1]))
    return np.array(energies), forces


class LabCalculator(Calculator):
    implemented_properties = ["energy", "free_energy", "forces", "stress"]

    def __init__(self, model: LearnedPotential, fidelity: str | None) -> None:
        super().__init__()
        self.model, self.fidelity = model, fidelity
        self._asked: Condition | None = None

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE does not watch `info`, where charge, spin and fidelity are."""
        changes: list[str] = super().check_state(atoms, tol)
        return changes or (
            ["info"] if Metadata.of(atoms.info).condition(atoms.numbers) != self._asked else []
        )

    def calculate(
        self,
        atoms: Any = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        atoms = self.atoms
        graph = _graph(self.model, atoms, "structure", self.fidelity)
        self._asked = Metadata.of(atoms.info).condition(atoms.numbers)
        has_volume = atoms.cell.rank == 3
        if "stress" in properties and not has_volume:
            raise PropertyNotImplementedError("Stress needs a cell with a volume.")
        outputs: list[Output] = (
            ["energy", "forces", "stress"] if has_volume else ["energy", "forces"]
        )
        predicted = self.model(Batch.of([graph], self.model.device), outputs)
        energy = predicted.energy.item()
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "forces": predicted.forces.cpu().numpy(),
        }
        if has_volume:
            self.results["stress"] = full_3x3_to_voigt_6_stress(predicted.stress[0].cpu().numpy())


def calculator(model: Model, *, fidelity: str | None = None) -> Calculator:
    """An ASE calculator.

    It reads `fidelity`, `is_spin_off`, `charge` and `spin` from `atoms.info`.
    """
    return LabCalculator(load_model(model).to(best_device()), fidelity)
