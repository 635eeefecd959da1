"""The references that the filters on energy need, from the labels that a store already has."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from ase.data import atomic_numbers
from ase.formula import Formula

from lab.data.adsorption import GAS_MOLECULES, gas_references
from lab.data.formation import FORMATION
from lab.data.frame import Frame
from lab.data.slabs import hill_formula
from lab.oracles.filters import Baselines
from strategies.composition import CLEAN_SLAB


def is_reference(frame: Frame) -> bool:
    """These are labelled first."""
    is_small = len(frame.numbers) <= 3
    is_gas = is_small and hill_formula(frame.numbers) in GAS_MOLECULES.values()
    return frame.info.get("kind") == CLEAN_SLAB or len(frame.numbers) == 1 or is_gas


class References:
    def __init__(self, labelled: pl.DataFrame, usual_gas: Mapping[str, float]) -> None:
        """`labelled` is the catalogue of one fidelity."""
        lowest = labelled.drop_nulls("energy").filter(charge=0).sort("energy", descending=True)
        self.gas = {**usual_gas, **gas_references(lowest)}
        atoms = lowest.filter(n_atoms=1).select("formula", "energy").rows()
        self.atoms = {atomic_numbers[symbol]: energy for symbol, energy in atoms}
        slabs = lowest.filter(kind=CLEAN_SLAB).select("slab_id", "formula", "energy").rows()
        self.slabs = {name: (Formula(formula), energy) for name, formula, energy in slabs}

    def of(self, frame: Frame) -> Baselines:
        formation = None
        if self.atoms and set(frame.numbers.tolist()) <= set(self.atoms):
            formation = sum(self.atoms[z] - FORMATION.get(z, 0.0) for z in frame.numbers.tolist())
        return Baselines(self._adsorption(frame), formation)

    def _adsorption(self, frame: Frame) -> float | None:
        if (name := str(frame.info.get("slab_id"))) not in self.slabs:
            return None
        slab, energy = self.slabs[name]
        times, rest = divmod(Formula(hill_formula(frame.numbers)), slab)
        if times != 1 or not set(rest) or not set(rest) <= set(self.gas):
            return None
        return float(energy + np.sum([self.gas[symbol] for symbol in rest]))
