"""Oracles that stand in for DFT: a teacher model, and a pool of labelled frames."""

from functools import cached_property
from typing import Any

from ase import Atoms

from lab.data.frame import Frame
from lab.data.metadata import Metadata
from lab.data.sources import ReadOptions, find, read_frames
from lab.data.unlabelled import without_labels
from lab.files import digest
from lab.oracles.calculators import CalculatorOracle
from lab.oracles.keys import structure_key
from lab.oracles.oracle import Calculation, Label, Oracle
from models.errors import InputError
from strategies.section import Several

NOT_IN_POOL = "not in the pool"
CARRIED = "is_spin_off", "adsorption_energy", "total_magnetization"


class Teacher(CalculatorOracle):
    model: str
    model_fidelity: str | None = None  # which of its fidelities to predict

    @cached_property
    def _calculator(self) -> Any:
        from lab.evaluation.inference import calculator  # other oracles run without torch

        return calculator(self.model, fidelity=self.model_fidelity)

    def check(self, atoms: Atoms) -> None:
        from lab.evaluation.inference import condition_for

        condition_for(self._calculator.model, atoms, self.model_fidelity)

    def method(self) -> dict[str, Any]:
        from lab.model_files.loading import locate_model, model_digest

        return {**super().method(), "model": model_digest(locate_model(self.model))}

    def fidelity_name(self) -> str:
        return self.fidelity or f"teacher-{digest(self.method())[:6]}"

    def attach(self, atoms: Atoms) -> None:
        atoms.calc = self._calculator


class Pool(Oracle):
    """A label costs what it cost the pool, so that strategies can be compared on old data."""

    clock = "none"
    data: Several[str]
    pool_fidelity: str | None = None  # which of its fidelities to take

    @cached_property
    def _labels(self) -> dict[str, Label]:
        labels, fidelities = {}, set()
        for frame in read_frames(find(self.data), ReadOptions()):
            given = Metadata.of(frame.info)
            fidelity = given.condition(frame.numbers).fidelity
            if frame.results and self.pool_fidelity in (None, fidelity):
                fidelities.add(fidelity)
                info = {key: value for key, value in frame.info.items() if key in CARRIED}
                labels[_lookup_key(frame)] = Label(
                    frame.results, info, core_seconds=given.core_seconds
                )
        if len(fidelities) != 1:
            raise InputError(
                f"The pool holds labels of {len(fidelities)} fidelities. Set pool_fidelity to one"
                " that `lab info` lists."
            )
        return labels

    def check_installed(self) -> None:
        _ = self._labels

    def method(self) -> dict[str, Any]:
        energies = {key: label.results.get("energy") for key, label in self._labels.items()}
        return {"name": self.name, "data": digest(energies)}

    def fidelity_name(self) -> str:
        return self.fidelity or self.pool_fidelity or f"pool-{digest(self.method())[:6]}"

    def start(self, atoms: Atoms) -> Calculation:
        labels, missing = self._labels, Label(failure=NOT_IN_POOL, core_seconds=0.0)
        return lambda atoms, _: [labels.get(_lookup_key(Frame.from_atoms(atoms)), missing)]


def _lookup_key(frame: Frame) -> str:
    return structure_key(without_labels(frame))
