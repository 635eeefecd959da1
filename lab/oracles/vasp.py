"""VASP with AQCat25's settings: tables 3 and 4 of the paper, and its rule for k-points."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.vasp.setups import get_default_setups
from ase.constraints import FixAtoms, FixScaled

from lab.data.adsorption import AQCAT25_GAS
from lab.data.frame import Array
from lab.oracles.oracle import Label
from lab.oracles.outcar import has_ended, read_outcar
from lab.oracles.plane_waves import PlaneWaveOracle, fixed_moment
from lab.oracles.program import Program
from models.errors import InputError
from strategies.geometry import MinimumImage
from strategies.samplers.md import Dynamics
from strategies.samplers.relaxation import Relaxation

SMEARINGS = {"gaussian": 0, "methfessel-paxton": 1, "fermi-dirac": -1}
TABLE_3 = {
    "GGA": "RP",
    "ISIF": 0,
    "ISYM": 0,
    "ALGO": "Normal",
    "PREC": "Accurate",
    "NELM": 250,
    "EDIFF": 1e-4,
    "SYMPREC": 1e-10,
    "LREAL": "Auto",
}
NO_LARGE_FILES = {"LWAVE": False, "LCHARG": False}


class Vasp(Program, PlaneWaveOracle):
    aids = frozenset({"algo", "nelm", "ncore", "npar", "kpar", "nsim", "amix", "bmix", "amin"})
    setups: dict[str, str] = {}  # such as {Pt: _pv}; otherwise ASE's minimal ones, as in OC20

    @property
    def takes_own_steps(self) -> bool:
        return self.follow is not None

    def usual_gas(self) -> dict[str, float]:
        return AQCAT25_GAS if self._is_preset() else {}

    def _is_preset(self) -> bool:
        return self.method() == Vasp(name=self.name, preset=self.preset).method()

    def fidelity_name(self) -> str:
        return self.fidelity or (self.preset if self._is_preset() else super().fidelity_name())

    def usual_command(self) -> list[str] | None:
        program = shutil.which("vasp_std")
        launcher = ["mpirun", "-np", str(self.cores)] if self.cores > 1 else []
        return [*launcher, program] if program else None

    def check(self, atoms: Atoms) -> None:
        super().check(atoms)
        if self.follow and not all(isinstance(c, FixAtoms | FixScaled) for c in atoms.constraints):
            raise InputError("VASP moves the atoms itself, and keeps only FixAtoms and FixScaled")
        if self._potcars(atoms) is None and (self.words() or atoms.info.get("charge")):
            raise InputError(
                "VASP needs POTCAR files, to run and to count a charged structure's electrons. Set"
                " VASP_PP_PATH to the folder that holds potpaw_PBE"
            )

    def incar(self, atoms: Atoms) -> dict[str, Any]:
        boxed = self.box(atoms)[_order(atoms)]
        tags: dict[str, Any] = {
            **TABLE_3,
            **NO_LARGE_FILES,
            "ENCUT": self.cutoff,
            "ISMEAR": SMEARINGS[self.smearing],
            "SIGMA": self.width,
            "ISPIN": 1 + self.is_polarised(boxed),
            **self._motion(atoms),
        }
        if self.preset == "low":
            tags["PREC"] = "Normal"  # as in OC20
        if self.is_polarised(boxed):
            tags["MAGMOM"] = boxed.get_initial_magnetic_moments().round(6).tolist()
            if fixed_moment(atoms) is not None:
                tags["NUPDOWN"] = fixed_moment(atoms)
        if charge := atoms.info.get("charge"):
            potcars = self._potcars(atoms) or {}
            valences = (re.findall(r"ZVAL\s*=\s*([\d.]+)", potcars[s])[0] for s in atoms.symbols)
            tags["NELECT"] = sum(map(float, valences)) - charge
        return tags | {key.upper(): value for key, value in self.parameters.items()}

    def _motion(self, atoms: Atoms) -> dict[str, Any]:
        match self.follow:
            case Relaxation(steps=steps, fmax=fmax):
                return {"IBRION": 2, "NSW": steps, "POTIM": 0.5, "EDIFFG": -fmax}
            case Dynamics(steps=steps, temperature=temperature, timestep=timestep) as md:
                tags = {"IBRION": 0, "NSW": steps, "POTIM": timestep, "NELMIN": 4}
                tags |= {"TEBEG": temperature[0], "TEEND": temperature[-1]}
                if md.ensemble == "nve":  # Andersen's thermostat with no collisions
                    return {**tags, "MDALGO": 1, "ANDERSEN_PROB": 0.0}
                per_ps = [1000 * md.friction] * len(set(atoms.symbols))
                return {**tags, "MDALGO": 3, "LANGEVIN_GAMMA": per_ps}
        return {"IBRION": -1, "NSW": 0}

    def write_input(self, atoms: Atoms, folder: Path) -> None:
        boxed, k_points = self.box(atoms)[_order(atoms)], self.k_points(atoms)
        if boxed.cell.handedness < 0:  # which VASP refuses; this is the same lattice
            boxed.cell[2] *= -1
        boxed.set_array("momenta", None)
        ase.io.write(folder / "POSCAR", boxed, format="vasp")
        tags = (f"{key} = {_written(value)}\n" for key, value in self.incar(atoms).items())
        (folder / "INCAR").write_text("".join(tags))
        mesh = " ".join(map(str, k_points))
        (folder / "KPOINTS").write_text(f"Automatic mesh\n0\nMonkhorst-Pack\n{mesh}\n0 0 0\n")
        (folder / "POTCAR.spec").write_text("".join(f"{n}\n" for n in self._setups(atoms).values()))
        if potcars := self._potcars(atoms):
            (folder / "POTCAR").write_text("".join(potcars.values()))

    def _setups(self, atoms: Atoms) -> dict[str, str]:
        endings = get_default_setups()["minimal"] | self.setups
        return {s: s + endings.get(s, "") for s in atoms[_order(atoms)].symbols}

    def _potcars(self, atoms: Atoms) -> dict[str, str] | None:
        if not (root := os.environ.get("VASP_PP_PATH")):
            return None
        files = {
            s: Path(root, "potpaw_PBE", name, "POTCAR") for s, name in self._setups(atoms).items()
        }
        if missing := [file for file in files.values() if not file.is_file()]:
            raise InputError(f"{missing[0]} does not exist. Check VASP_PP_PATH and `setups`")
        return {symbol: file.read_text() for symbol, file in files.items()}

    def output_file(self, folder: Path) -> Path:
        return folder / "OUTCAR"

    def has_finished(self, output: str) -> bool:
        return has_ended(output)

    def read_output(self, output: str, atoms: Atoms) -> list[Label]:
        order, boxed = _order(atoms), self.box(atoms)
        steps = read_outcar(output)[: None if self.follow else 1]
        back, image = np.argsort(order), MinimumImage(boxed)
        labels: list[Label] = []
        before = boxed.positions
        for numbers, label in steps:
            assert label.positions is not None
            same = np.array_equal(numbers, atoms.numbers[order])
            move = image(label.positions[back] - before) if same else np.inf
            if not labels and np.abs(move).max() > 1e-3:
                raise ValueError("it is of another structure than the input")
            before = before + move
            results = {
                k: v[back] if k in ("forces", "magmoms") else v for k, v in label.results.items()
            }
            positions = before - boxed.positions + atoms.positions
            labels.append(replace(label, results=results, positions=positions))
        return labels


def _order(atoms: Atoms) -> Array:
    """VASP wants each element's atoms together."""
    first_seen = list(dict.fromkeys(atoms.numbers))
    return np.argsort([first_seen.index(number) for number in atoms.numbers], kind="stable")


def _written(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_written, value))
    return f".{str(value).upper()}." if isinstance(value, bool) else " ".join(str(value).split())
