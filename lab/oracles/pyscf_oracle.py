"""PySCF, for molecules. By default at OMol25's level of theory."""

from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units

from lab.oracles.molecular import SPIN_ROTATION, MolecularOracle
from lab.oracles.oracle import NOT_CONVERGED, Calculation, Label, multiplicity
from models.errors import InputError
from strategies.extras import require


class Pyscf(MolecularOracle):
    aids = frozenset({"max_cycle", "level_shift", "diis_space", "damp", "max_memory"})
    grid_level: int = 4
    density_fit: bool = True
    parameters: dict[str, Any] = {}  # attributes of the SCF object

    def check_installed(self) -> None:
        require("pyscf", "pyscf", "The oracle pyscf")
        try:
            solver = self._solver(Atoms("H2", [(0, 0, 0), (0, 0, 0.7)]), verbose=0)
            solver._numint.libxc.parse_xc(solver.xc)
        except Exception as error:
            raise InputError(f"PySCF does not know {self.xc}/{self.basis} ({error}).") from error
        if unknown := [key for key in self.parameters if not hasattr(type(solver), key)]:
            raise InputError(f"parameters: PySCF's SCF has no setting '{unknown[0]}'.")

    def _solver(self, atoms: Atoms, verbose: int) -> Any:
        from pyscf import dft, gto

        molecule = gto.M(
            atom=list(zip(atoms.symbols, atoms.positions, strict=True)),
            basis=self.basis,
            # The def2 bases leave out the cores from rubidium on.
            ecp={
                a.symbol: self.basis
                for a in atoms
                if a.number > 36 and "def2" in self.basis.lower()
            },
            charge=atoms.info.get("charge", 0),
            spin=multiplicity(atoms) - 1,
            verbose=verbose,
        )
        solver = (dft.UKS if self.is_unrestricted(atoms) else dft.RKS)(molecule, xc=self.xc)
        solver.grids.level, solver.chkfile = self.grid_level, None
        solver.set(**{"max_cycle": 300, **self.parameters})
        return solver.density_fit() if self.density_fit else solver

    def start(self, atoms: Atoms) -> Calculation:
        density = None  # of the step before

        def calculate(atoms: Atoms, folder: Path) -> list[Label]:
            nonlocal density
            solver, unrestricted = self._solver(atoms, verbose=3), self.is_unrestricted(atoms)
            if density is None and unrestricted and multiplicity(atoms) == 1:
                density = _broken_symmetry(solver)
            energy = solver.kernel(density)
            if not solver.converged:
                return [Label(failure=NOT_CONVERGED, detail=f"after {solver.max_cycle} cycles")]
            density = solver.make_rdm1()
            forces = -solver.Gradients().kernel() * units.Hartree / units.Bohr
            info = {"spin": multiplicity(atoms), "homo_lumo_gap": _gap(solver) * units.Hartree}
            if unrestricted:
                info["s_squared"] = float(solver.spin_square()[0])
            return [Label({"energy": float(energy) * units.Hartree, "forces": forces}, info)]

        return calculate


def _broken_symmetry(solver: Any) -> Any:
    """A first density, with the highest filled and lowest empty beta orbitals mixed."""
    energies, orbitals = solver.eig(solver.get_fock(dm=solver.get_init_guess()), solver.get_ovlp())
    beta, lumo, angle = orbitals[1], solver.nelec[1], np.radians(SPIN_ROTATION)
    if 0 < lumo < beta.shape[1]:
        beta[:, lumo - 1] = np.cos(angle) * beta[:, lumo - 1] + np.sin(angle) * beta[:, lumo]
    return solver.make_rdm1(orbitals, solver.get_occ(energies, orbitals))


def _gap(solver: Any) -> float:
    """Hartree: the smaller of the two spins'."""
    spins = zip(np.atleast_2d(solver.mo_energy), np.atleast_2d(solver.mo_occ) > 0, strict=True)
    gaps = [e[~filled].min() - e[filled].max() for e, filled in spins if 0 < filled.sum() < len(e)]
    return float(min(gaps, default=0.0))
