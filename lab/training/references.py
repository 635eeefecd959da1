"""The linear part of the energy, in float64: a term per atom, and one per charge and spin state."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from lab.data.formation import FORMATION
from lab.data.frame import Array
from models.condition import State
from strategies.formulas import element_counts

KIND = ("formula", "charge", "spin")
# A few broken calculations, 100 eV off, would shift every prediction. Frames that miss by this
# many times the median, and by this many eV, are weighed down over some rounds.
OUTLIER_RATIO, LEAST_OUTLIER, ROUNDS = 10, 2.0, 10


@dataclass(frozen=True)
class Terms:
    """References are vectors over these: the elements, then the states."""

    elements: Sequence[int]
    states: Sequence[State] = ()

    def zeros(self) -> Array:
        return np.zeros(len(self.elements) + len(self.states))

    def summed(self, frames: pl.DataFrame, references: Array) -> Array:
        """[frames] energies."""
        counts, kind = self._counts(frames)
        return (counts @ references)[kind]

    def fit(
        self,
        frames: pl.DataFrame,
        energies: Array,
        prior: Array | None = None,
        held: Collection[object] = (),
    ) -> Array:
        """Robust least squares. Terms in `held` keep their prior, and so does the frames' plainest
        state.

        Where the frames leave terms open (one molecule, a fixed stoichiometry, an absent element),
        they stay as near to `prior` as the fit allows. Without one, that is the mean energy per
        atom.
        """
        counts, kind = self._counts(frames)
        is_element = np.arange(counts.shape[1]) < len(self.elements)
        sizes = np.bincount(kind)
        if prior is None:
            prior = is_element * energies.sum() / (sizes @ counts @ is_element)
        plainest = min(
            frames.select("charge", "spin").unique().rows(), key=lambda s: State(*s).distance
        )
        free = [term != plainest and term not in held for term in (*self.elements, *self.states)]
        targets, weights = energies - (counts @ prior)[kind], np.ones(len(energies))
        for _ in range(ROUNDS):
            roots = np.sqrt(np.bincount(kind, weights))
            design, means = (
                roots[:, None] * counts * free,
                np.bincount(kind, weights * targets) / roots,
            )
            change = np.linalg.lstsq(design, means, rcond=1e-8)[0]
            misses = np.abs(targets - (counts @ change)[kind])
            limit = max(OUTLIER_RATIO * np.median(misses), LEAST_OUTLIER)
            if misses.max() <= limit:
                break
            weights = (limit / np.maximum(misses, limit)) ** 2
        return prior + change

    def atom_prior(self, isolated: Mapping[int, float], formation: bool) -> Array:
        """Isolated atoms' energies, zero where unknown.

        With `formation`, less each atom's heat of formation, as in OMol25: what is left of a total
        energy is then about its heat of formation.
        """
        prior = self.zeros()
        for index, number in enumerate(self.elements):
            if number in isolated:
                prior[index] = isolated[number] - formation * FORMATION.get(number, 0.0)
        return prior

    def _counts(self, frames: pl.DataFrame) -> tuple[Array, Array]:
        """[kinds of frame, terms], and each frame's row of that."""
        kinds = frames.select(KIND).unique().sort(KIND).with_row_index("row")
        entries = kinds.join(element_counts(kinds["formula"]), on="formula")
        columns = entries["number"].replace_strict(list(self.elements), range(len(self.elements)))
        counts = np.zeros((len(kinds), len(self.zeros())))
        counts[entries["row"], columns] = entries["count"]
        for column, state in enumerate(self.states, len(self.elements)):
            counts[:, column] = (kinds["charge"] == state.charge) & kinds["spin"].eq_missing(
                state.spin
            )
        rows = frames.select(KIND).join(kinds, on=KIND, nulls_equal=True, maintain_order="left")
        return counts, rows["row"].to_numpy()
