"""Reference energies per element and fidelity, in float64, from a trial's own training frames."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from lab.data.frame import Array
from lab.training.formation import FORMATION
from strategies.formulas import element_counts


def _counts(formulas: pl.Series, elements: Sequence[int]) -> Array:
    """[distinct formulas in order, elements]."""
    entries = element_counts(formulas)
    counts = np.zeros((entries["formula"].n_unique(), len(elements)))
    columns = entries["number"].replace_strict(list(elements), range(len(elements)))
    counts[entries["formula"].rank("dense") - 1, columns] = entries["count"]
    return counts


def summed(formulas: pl.Series, elements: Sequence[int], per_atom: Array) -> Array:
    """[frames] each formula's sum of `per_atom`."""
    return (_counts(formulas, elements) @ per_atom)[formulas.rank("dense") - 1]


def fit_references(
    formulas: pl.Series,
    energies: Array,
    elements: Sequence[int],
    prior: Array | None = None,
    held: Collection[int] = (),
) -> Array:
    """[elements] least-squares energies per atom. The elements in `held` keep their prior.

    Where the compositions leave them open (one molecule, a fixed stoichiometry, an absent element),
    they stay as near to `prior` as the fit allows. Without one, that is the mean energy per atom.
    """
    groups = pl.DataFrame({"formula": formulas, "energy": energies})
    groups = (
        groups.group_by("formula").agg(pl.col("energy").mean(), frames=pl.len()).sort("formula")
    )
    counts, means, frames = (
        _counts(formulas, elements),
        groups["energy"].to_numpy(),
        groups["frames"].to_numpy(),
    )
    if prior is None:
        prior = np.full(len(elements), frames @ means / (frames @ counts.sum(1)))
    weights = np.sqrt(frames)
    design = weights[:, None] * counts * ~np.isin(elements, list(held))
    return prior + np.linalg.lstsq(design, weights * (means - counts @ prior), rcond=1e-8)[0]


def atom_prior(isolated: Mapping[int, float], elements: Sequence[int], formation: bool) -> Array:
    """[elements] isolated atoms' energies, NaN where unknown.

    With `formation`, less each atom's heat of formation, as in OMol25: what is left of a total
    energy is then about its heat of formation.
    """
    return np.array(
        [isolated.get(z, np.nan) - (FORMATION.get(z, 0.0) if formation else 0.0) for z in elements]
    )
