"""OMol25's level of theory, as ORCA and PySCF share it."""

from typing import Literal

import numpy as np
from ase import Atoms

from lab.oracles.oracle import Oracle, multiplicity
from models.errors import InputError

SPIN_ROTATION = 20  # degrees between the beta HOMO and LUMO, in a singlet's first guess
D_AND_F_BLOCKS = [*range(21, 31), *range(39, 49), *range(57, 81)]
REACTIVE_KINDS = "afir", "geodesic", "ts"


class MolecularOracle(Oracle):
    xc: str = "wB97M-V"
    basis: str = "def2-TZVPD"
    unrestricted: Literal["auto", "always"] = "auto"

    def check(self, atoms: Atoms) -> None:
        if atoms.pbc.any():
            raise InputError(f"it is periodic, and {self.name} takes molecules. Set pbc to false")

    def is_unrestricted(self, atoms: Atoms) -> bool:
        """Open shells, and singlets with a transition metal, a lanthanide or a breaking bond."""
        return (
            self.unrestricted == "always"
            or multiplicity(atoms) > 1
            or atoms.info.get("kind") in REACTIVE_KINDS
            or bool(np.isin(atoms.numbers, D_AND_F_BLOCKS).any())
        )
