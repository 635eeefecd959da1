"""One composition, with what the study knows about its data."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from lab.data.dataset import Library
from lab.training.examples import ENERGY_COLUMNS


@dataclass(frozen=True)
class TrainingData:
    library: Library
    new: pl.DataFrame
    replay: pl.DataFrame
    elements: frozenset[int]  # of the whole study
    highest_fidelity: str
    isolated_atoms: Mapping[str, Mapping[int, float]]  # eV, by fidelity and element
    gas_references: Mapping[str, float]

    @property
    def frames(self) -> pl.DataFrame:
        return pl.concat([self.new, self.replay])

    def with_energies(self, target: str) -> dict[str, pl.DataFrame]:
        """The frames that have the target's energy, by fidelity: what references are fitted to."""
        groups = self.frames.drop_nulls(ENERGY_COLUMNS[target]).partition_by("fidelity")
        return {frames["fidelity"][0]: frames for frames in groups}
