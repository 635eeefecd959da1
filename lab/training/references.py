"""Reference energies per element and fidelity, in float64, from a trial's own training frames."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl
from ase.data import atomic_numbers

from lab.data.frame import Array
from strategies.formulas import element_counts

# Enthalpies of formation of the gaseous atoms at 298 K, in kJ/mol (CODATA key values and the
# CRC Handbook's table of thermodynamic properties).
_FORMATION = [
    "H",
    "218.0",
    "He",
    "0",
    "Li",
    "159.3",
    "Be",
    "324",
    "B",
    "565",
    "C",
    "716.7",
    "N",
    "472.7",
    "O",
    "249.2",
    "F",
    "79.4",
    "Ne",
    "0",
    "Na",
    "107.5",
    "Mg",
    "147.1",
    "Al",
    "330.0",
    "Si",
    "450",
    "P",
    "316.5",
    "S",
    "277.2",
    "Cl",
    "121.3",
    "Ar",
    "0",
    "K",
    "89.0",
    "Ca",
    "177.8",
    "Sc",
    "377.8",
    "Ti",
    "473",
    "V",
    "514.2",
    "Cr",
    "396.6",
    "Mn",
    "280.7",
    "Fe",
    "416.3",
    "Co",
    "424.7",
    "Ni",
    "429.7",
    "Cu",
    "337.4",
    "Zn",
    "130.4",
    "Ga",
    "272.0",
    "Ge",
    "372",
    "As",
    "302.5",
    "Se",
    "227.1",
    "Br",
    "111.9",
    "Kr",
    "0",
    "Rb",
    "80.9",
    "Sr",
    "164.4",
    "Y",
    "421.3",
    "Zr",
    "608.8",
    "Nb",
    "725.9",
    "Mo",
    "658.1",
    "Tc",
    "678",
    "Ru",
    "642.7",
    "Rh",
    "556.9",
    "Pd",
    "378.2",
    "Ag",
    "284.9",
    "Cd",
    "111.8",
    "In",
    "243.3",
    "Sn",
    "301.2",
    "Sb",
    "262.3",
    "Te",
    "196.7",
    "I",
    "106.8",
    "Xe",
    "0",
    "Cs",
    "76.5",
    "Ba",
    "180.0",
    "La",
    "431.0",
    "Ce",
    "423.0",
    "Pr",
    "355.6",
    "Nd",
    "327.6",
    "Sm",
    "206.7",
    "Eu",
    "175.3",
    "Gd",
    "397.5",
    "Tb",
    "388.7",
    "Dy",
    "290.4",
    "Ho",
    "300.8",
    "Er",
    "317.1",
    "Tm",
    "232.2",
    "Yb",
    "152.3",
    "Lu",
    "427.6",
    "Hf",
    "619.2",
    "Ta",
    "782.0",
    "W",
    "849.4",
    "Re",
    "769.9",
    "Os",
    "791",
    "Ir",
    "665.3",
    "Pt",
    "565.3",
    "Au",
    "366.1",
    "Hg",
    "61.4",
    "Tl",
    "182.2",
    "Pb",
    "195.2",
    "Bi",
    "207.1",
]
FORMATION = {
    atomic_numbers[s]: float(h) / 96.485332
    for s, h in zip(_FORMATION[::2], _FORMATION[1::2], strict=True)
}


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
