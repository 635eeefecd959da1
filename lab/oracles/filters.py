"""The quality filters of AQCat25 and OMol25."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from ase.symbols import symbols2numbers

from lab.data.frame import Frame
from strategies.geometry import lengths
from strategies.section import Positive, Section

NON_METALS = symbols2numbers("HHeBCNOFNeSiPSClArGeAsSeBrKrSbTeIXeAtRn")
# OMol25's code lets a large structure exceed its limit on energy, up to this.
REFERENCED_PER_ATOM = 10.0  # eV


class Baselines(NamedTuple):
    """eV: what a structure's energy is measured from. None where the references are not known."""

    adsorption: float | None = None  # its clean slab and the gas
    formation: float | None = None  # its elements


class Filters(Section):
    """None turns one off."""

    force: Positive | None = 50.0  # eV/Å
    adsorption_energy: Positive | None = 10.0  # eV
    referenced_energy: Positive | None = 150.0  # eV
    s_squared: Positive | None = 1.1  # above S(S + 1)
    s_squared_metal: Positive | None = 0.5  # the same, for an open shell with a metal
    electrons: Positive | None = 0.001  # between the count and the integrated density
    negative_gap: bool = True
    exchange_warning: bool = True

    def rejection(self, frame: Frame, baselines: Baselines) -> tuple[str, str] | None:
        """The first filter that the label fails, and by how much."""
        energy, forces, info = frame.energy, frame.forces, frame.info
        if energy is None or forces is None or not np.isfinite(energy + forces.sum()):
            return "no number", "the energy or a force is missing or NaN"
        measures = {
            "force": lengths(forces).max(),
            "electrons": info.get("electron_error"),
            **_spin_contamination(frame),
        }
        if baselines.adsorption is not None:
            measures["adsorption_energy"] = energy - baselines.adsorption
        if baselines.formation is not None:
            referenced = energy - baselines.formation
            if abs(referenced) > REFERENCED_PER_ATOM * len(forces):
                measures["referenced_energy"] = referenced
        for name, value in measures.items():
            limit = getattr(self, name)
            if limit is not None and value is not None and abs(value) > limit:
                return name, f"{value:.4g} is beyond {limit:g}"
        if self.negative_gap and info.get("homo_lumo_gap", 0) < 0:
            return "negative_gap", f"{info['homo_lumo_gap']:.4g} eV"
        if self.exchange_warning and info.get("exchange_warning"):
            return "exchange_warning", "ORCA's final COSX exchange deviates considerably"
        return None


def _spin_contamination(frame: Frame) -> Mapping[str, Any]:
    """The paper limits S² itself, which would bar every triplet. Its code limits the excess."""
    if "s_squared" not in frame.info:
        return {}
    ideal = (frame.info["spin"] ** 2 - 1) / 4
    is_strict = ideal > 0 and not np.isin(frame.numbers, NON_METALS).all()
    return {"s_squared_metal" if is_strict else "s_squared": frame.info["s_squared"] - ideal}
