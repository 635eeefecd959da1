"""GPAW in plane waves. The steps of one trajectory start from each other's wave functions."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ase import Atoms

from lab.oracles.calculators import read_calculator
from lab.oracles.oracle import NOT_CONVERGED, Calculation, Label
from lab.oracles.plane_waves import PlaneWaveOracle, fixed_moment
from models.errors import InputError
from strategies.extras import require


class Gpaw(PlaneWaveOracle):
    aids = frozenset({"maxiter", "mixer", "eigensolver", "parallel", "nbands"})
    xc: str = "RPBE"
    stress: bool = False

    @property
    def threads(self) -> int:
        return 1

    def check_installed(self) -> None:
        require("gpaw", "gpaw", "The oracle gpaw")
        from gpaw import cgpaw

        if self.cores > 1 and not cgpaw.have_mpi:
            raise InputError(
                "This GPAW was built without MPI, so it uses one core. Set cores to 1."
            )

    def arguments(self, atoms: Atoms) -> dict[str, Any]:
        """For `GPAW(...)`."""
        polarised = self.is_polarised(self.box(atoms))
        occupations: dict[str, Any] = {"name": self.smearing, "width": self.width}
        if self.smearing != "fermi-dirac":  # a Gaussian is Methfessel and Paxton's order 0
            occupations.update(name="methfessel-paxton", order=int(self.smearing != "gaussian"))
        if polarised and fixed_moment(atoms) is not None:
            occupations["fixmagmom"] = True
        return {
            "mode": {"name": "pw", "ecut": self.cutoff},
            "xc": self.xc,
            "kpts": self.k_points(atoms),
            "occupations": occupations,
            "charge": atoms.info.get("charge", 0),
            "spinpol": polarised,
            "symmetry": {"point_group": False},  # which the next step may break
            "maxiter": 250,
            **self.parameters,
        }

    def start(self, atoms: Atoms) -> Calculation:
        from ase.calculators.subprocesscalculator import gpaw_process
        from gpaw import GPAW, ConvergenceError

        arguments, boxed = self.arguments(atoms), self.box(atoms)
        shift = boxed.positions - atoms.positions
        if self.cores == 1:
            boxed.calc = GPAW(**arguments, txt=sys.stdout)
        else:  # the ranks end when this process closes their input
            boxed.calc = gpaw_process(self.cores, **arguments, txt="-").__enter__()

        def calculate(atoms: Atoms, folder: Path) -> list[Label]:
            boxed.positions = atoms.positions + shift
            try:
                label = read_calculator(boxed, self.stress and bool(atoms.pbc.all()))
            except ConvergenceError as error:
                return [Label(failure=NOT_CONVERGED, detail=str(error))]
            return [replace(label, info={"is_spin_off": not arguments["spinpol"]})]

        return calculate
