"""AQCat25's settings, as VASP and GPAW share them."""

from typing import Any, Literal

import numpy as np
from ase import Atoms
from pydantic import model_validator

from lab.data.slabs import filled_directions
from lab.oracles.oracle import Oracle, multiplicity
from models.errors import InputError
from strategies.section import Count, Element, Positive

PRESETS = {
    "high": {"cutoff": 500.0, "smearing": "gaussian", "width": 0.1},
    "low": {"cutoff": 350.0, "smearing": "methfessel-paxton", "width": 0.2},
}
# The paper names the elements. Their starting moments are ours: a little above the bulk's.
SPIN_ELEMENTS = {
    **dict.fromkeys(("Ce", "Cu", "Mo", "Os", "Ru", "V", "W"), 0.6),
    "Co": 1.9,
    "Cr": 2.0,
    "Fe": 2.8,
    "Mn": 3.5,
    "Ni": 0.8,
}


class PlaneWaveOracle(Oracle):
    preset: Literal["high", "low"] = "high"
    cutoff: Positive = 500.0  # eV
    smearing: Literal["gaussian", "methfessel-paxton", "fermi-dirac"] = "gaussian"
    width: Positive = 0.1  # eV
    k_length: Positive = 40.0  # Å: this over a cell vector's length is its number of k-points
    kpts: tuple[Count, Count, Count] | None = None
    spin: Literal["auto", "on", "off"] = "auto"
    spin_elements: dict[Element, float] = SPIN_ELEMENTS
    vacuum: Positive = 6.0  # Å on each side of a structure that has no cell of its own
    parameters: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, given: Any) -> Any:
        """`fidelity: low` alone means the low preset."""
        if not isinstance(given, dict):
            return given
        preset = given.get("preset", "low" if given.get("fidelity") == "low" else "high")
        return {"preset": preset, **PRESETS.get(str(preset), {}), **given}

    def method(self) -> dict[str, Any]:
        return {key: value for key, value in super().method().items() if key != "preset"}

    def box(self, atoms: Atoms) -> Atoms:
        """A copy with a full cell, and with the initial moments that the code is to start from."""
        boxed = atoms.copy()
        moments = self._moments(atoms)
        boxed.set_initial_magnetic_moments(None)
        boxed.set_initial_magnetic_moments(moments)
        if not atoms.pbc.all():
            boxed.cell[~atoms.pbc] = 0
            cell = boxed.cell.complete()
            # In whole Å, so that the steps of a relaxation mostly share one box.
            heights = np.ceil(
                np.ptp(cell.scaled_positions(atoms.positions), axis=0) + 2 * self.vacuum
            )
            boxed.cell = cell * np.where(atoms.pbc, 1, heights)[:, None]
            boxed.center(axis=np.flatnonzero(~atoms.pbc).tolist())
            boxed.pbc = True
        return boxed

    def _moments(self, atoms: Atoms) -> Any:
        given = atoms.get_initial_magnetic_moments()
        if self.spin == "off":
            return np.zeros(len(atoms))
        if not given.any():
            given = np.array([self.spin_elements.get(symbol, 0.0) for symbol in atoms.symbols])
        if (total := fixed_moment(atoms)) is None:
            return given
        return (
            given * total / given.sum() if abs(given.sum()) > 1e-6 else given + total / len(atoms)
        )

    def check(self, atoms: Atoms) -> None:
        if self.spin == "off" and fixed_moment(atoms):
            raise InputError(f"it has spin={multiplicity(atoms)}, but the oracle has `spin: off`")
        if atoms.get_initial_magnetic_moments().ndim > 1:
            raise InputError("its initial moments are not collinear. Give one number for each atom")

    def is_polarised(self, boxed: Atoms) -> bool:
        return self.spin == "on" or bool(boxed.get_initial_magnetic_moments().any())

    def k_points(self, atoms: Atoms) -> tuple[int, ...]:
        """One along a direction with vacuum.

        As in fairchem, a vector's length is its largest component.
        """
        cell = atoms.cell.complete()
        filled = filled_directions(atoms.positions, cell, atoms.pbc)
        by_rule = np.rint(self.k_length / np.abs(cell).max(axis=1)).clip(1)
        return tuple(np.where(filled, self.kpts or by_rule, 1).astype(int).tolist())


def fixed_moment(atoms: Atoms) -> int | None:
    """Unpaired electrons. A solid that states no spin finds its own."""
    return multiplicity(atoms) - 1 if "spin" in atoms.info or not atoms.pbc.any() else None
