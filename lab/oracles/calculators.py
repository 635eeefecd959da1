"""Oracles that are ASE calculators: EMT, xTB, and any other by its import path."""

import pkgutil
import runpy
from abc import abstractmethod
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from ase import Atoms
from ase.calculators.calculator import CalculationFailed, SCFError
from ase.data import chemical_symbols

from lab.files import file_digest
from lab.objects import fetch
from lab.oracles.oracle import NOT_CONVERGED, Calculation, Label, Oracle, multiplicity
from models.errors import InputError

KEPT_RESULTS = "energy", "free_energy", "forces", "magmom", "magmoms"
MODEL_SUFFIXES = ".model", ".pt", ".pth", ".ckpt", ".pb", ".yace"


def read_calculator(atoms: Atoms, stress: bool = False) -> Label:
    """`atoms` has a calculator, and no constraint."""
    results = {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
    if stress:
        results["stress"] = atoms.get_stress()
    known = atoms.calc.results
    state = {key: atoms.info[key] for key in ("spin",) if key in atoms.info}
    return Label({**{key: known[key] for key in KEPT_RESULTS if key in known}, **results}, state)


class CalculatorOracle(Oracle):
    """These can also be the potential of a proposal."""

    stress: bool = False

    @abstractmethod
    def attach(self, atoms: Atoms) -> None:
        """Gives the atoms a calculator that knows their charge and spin."""

    def start(self, atoms: Atoms) -> Calculation:
        self.attach(atoms.copy())  # loads what it needs from the user's folder, and off the bill

        def calculate(atoms: Atoms, folder: Path) -> list[Label]:
            self.attach(atoms)
            try:
                return [read_calculator(atoms, self.stress and bool(atoms.pbc.all()))]
            except CalculationFailed as error:
                if isinstance(error, SCFError) or "converge" in str(error).lower():
                    return [Label(failure=NOT_CONVERGED, detail=str(error))]
                raise

        return calculate


class Emt(CalculatorOracle):
    def check(self, atoms: Atoms) -> None:
        from ase.calculators.emt import parameters

        if unknown := sorted(set(atoms.symbols) - set(parameters)):
            raise InputError(f"EMT has no {unknown[0]}; it knows {', '.join(parameters)}")
        if atoms.info.get("charge"):
            raise InputError("it is charged, and EMT knows no charge. Choose another oracle")

    def attach(self, atoms: Atoms) -> None:
        from ase.calculators.emt import EMT

        atoms.calc = EMT()


class Xtb(CalculatorOracle):
    aids = frozenset({"max_iterations", "mixer_damping", "mixer_memory"})
    hamiltonian: Literal["GFN2-xTB", "GFN1-xTB"] = "GFN2-xTB"
    parameters: dict[str, Any] = {}  # of tblite's calculator

    def check_installed(self) -> None:
        from tblite.ase import TBLite

        known = set(TBLite.default_parameters) - {"charge", "multiplicity", "method"}
        if unknown := sorted(set(self.parameters) - known):  # which tblite would ignore
            raise InputError(
                f"parameters: xtb takes no '{unknown[0]}'; it has {', '.join(sorted(known))}."
            )

    def check(self, atoms: Atoms) -> None:
        if atoms.numbers.max() > 86:
            raise InputError(
                f"xTB ends at radon, and has no {chemical_symbols[atoms.numbers.max()]}"
            )

    def attach(self, atoms: Atoms) -> None:
        """A new calculator each time, so that no label depends on the one before."""
        from tblite.ase import TBLite

        spin = multiplicity(atoms)
        if not atoms.pbc.any():
            atoms.info["spin"] = spin
        # Without spin polarisation xTB puts triplet O2 above the singlet. It does nothing to a
        # closed shell.
        settings = {
            "verbosity": 0,
            "spin_polarization": 1.0 if spin > 1 else None,
            **self.parameters,
        }
        charge = atoms.info.get("charge", 0)
        atoms.calc = TBLite(method=self.hamiltonian, charge=charge, multiplicity=spin, **settings)


class ByImportPath(CalculatorOracle):
    """`name` is `package.module:Class` or `file.py:function`."""

    clock = "wall"  # it may start programs, or wait for them
    parameters: dict[str, Any] = {}  # the values $charge, $spin and $cores are filled in

    def check_installed(self) -> None:
        _resolve(self.name)

    def method(self) -> dict[str, Any]:
        """A file counts by its name, so that a study can move.

        A model file counts by content too.
        """
        source, _, attribute = self.name.rpartition(":")
        files = [
            Path(v)
            for v in self.parameters.values()
            if isinstance(v, str) and v.endswith(MODEL_SUFFIXES)
        ]
        weights = [file_digest(file) for file in files if file.is_file()]
        name = f"{Path(source).name}:{attribute}"
        return {**super().method(), "name": name, **({"weights": weights} if weights else {})}

    def fidelity_name(self) -> str:
        return self.fidelity or super().fidelity_name().rpartition(":")[2]

    def attach(self, atoms: Atoms) -> None:
        """Calculators look for the state in `info`, in initial charges and moments, or in their
        arguments.
        """
        charge, spin = atoms.info.get("charge", 0), multiplicity(atoms)
        if not atoms.pbc.any():
            atoms.info.update(charge=charge, spin=spin)
        if round(atoms.get_initial_charges().sum()) != charge:
            atoms.set_initial_charges(np.full(len(atoms), charge / len(atoms)))
        if (
            "spin" in atoms.info
            and round(abs(atoms.get_initial_magnetic_moments().sum())) != spin - 1
        ):
            atoms.set_initial_magnetic_moments(np.full(len(atoms), (spin - 1) / len(atoms)))
        filled = {"$charge": charge, "$spin": spin, "$cores": self.cores}
        arguments = {
            k: filled.get(v, v) if isinstance(v, str) else v for k, v in self.parameters.items()
        }
        atoms.calc = _calculator(self.name, msgspec.json.encode(arguments))
        if hasattr(atoms.calc, "reset"):  # it would not notice a change of `info`
            atoms.calc.reset()


def _resolve(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    try:
        return (
            runpy.run_path(str(fetch(Path(source))))[attribute]
            if source.endswith(".py")
            else pkgutil.resolve_name(name)
        )
    except Exception as error:  # of the user's own code
        raise InputError(f"Cannot import {name} ({type(error).__name__}: {error}).") from error


@lru_cache(maxsize=8)
def _calculator(name: str, arguments: bytes) -> Any:
    """Kept, as making one may load a model."""
    return _resolve(name)(**msgspec.json.decode(arguments))
