"""Adsorption energies: E(slab with adsorbate) - E(relaxed clean slab) - E(gas reference)."""

from collections import Counter
from collections.abc import Mapping

import polars as pl
from ase.formula import Formula

from models.errors import InputError
from strategies.composition import CLEAN_SLAB

# eV per atom, from CO, H2, H2O and N2: table 5 of AQCat25. They suit its VASP settings only.
AQCAT25_GAS = {"H": -3.4944, "O": -7.1590, "C": -7.2654, "N": -8.1351}
# Each element's share of a gas molecule, given those before it, as in OC20.
GAS_MOLECULES = {"H": "H2", "O": "H2O", "C": "CO", "N": "N2"}


def gas_references(frames: pl.DataFrame) -> dict[str, float]:
    """eV per atom, from the lowest energies of whichever of H2, H2O, CO and N2 the frames hold."""
    neutral = frames.filter(charge=0).drop_nulls("energy")
    lowest = dict(neutral.group_by("formula").agg(pl.col("energy").min()).rows())
    energies: dict[str, float] = {}
    for element, molecule in GAS_MOLECULES.items():
        others = Formula(molecule).count()
        count = others.pop(element)
        if molecule in lowest and set(others) <= set(energies):
            rest = sum(energies[symbol] * n for symbol, n in others.items())
            energies[element] = (lowest[molecule] - rest) / count
    return energies


def with_adsorption_energies(
    frames: pl.DataFrame, everything: pl.DataFrame, gas: Mapping[str, float]
) -> pl.DataFrame:
    """Fills those that the data did not give, where `everything` holds the clean slab."""
    if not gas:
        return frames
    slab = ["slab_id", "fidelity"]
    clean = everything.filter(kind=CLEAN_SLAB).drop_nulls("energy")
    if len(mixed := clean.filter(pl.col("formula").n_unique().over(slab) > 1)):
        raise InputError(
            f"Clean slabs of different formulas share the id {mixed['slab_id'][0]}. Give each"
            " slab's frames a slab_id of their own."
        )
    clean = (
        clean.sort("energy")
        .group_by(slab)
        .agg(slab_energy=pl.col("energy").first(), slab_formula=pl.col("formula").first())
    )
    joined = frames.join(clean, on=slab, how="left", maintain_order="left")
    system = ["formula", "slab_formula", "adsorbate"]
    systems = (
        joined.filter(pl.col("adsorption_energy").is_null(), pl.col("slab_formula").is_not_null())
        .select(system)
        .unique()
    )
    systems = systems.with_columns(
        gas=pl.Series([_gas_energy(gas, *row) for row in systems.rows()], dtype=pl.Float64)
    )
    joined = joined.join(systems, on=system, how="left", nulls_equal=True, maintain_order="left")
    derived = pl.col("energy") - pl.col("slab_energy") - pl.col("gas")
    return joined.with_columns(pl.col("adsorption_energy").fill_null(derived)).select(
        frames.columns
    )


def _gas_energy(
    gas: Mapping[str, float], formula: str, slab_formula: str, name: str | None
) -> float:
    """By the adsorbate's name, else by its formula, else as a sum over its atoms."""
    atoms = Counter(Formula(formula).count())
    atoms.subtract(Formula(slab_formula).count())
    if min(atoms.values()) < 0:
        raise InputError(
            f"{formula} lacks atoms of its clean slab, {slab_formula}. Check their slab_id."
        )
    adsorbate = Formula.from_dict(dict(+atoms))
    if name and name in gas:
        return gas[name]
    isomers = {key: energy for key, energy in gas.items() if _formula(key) == adsorbate}
    if len(set(isomers.values())) > 1:
        raise InputError(
            f"data.gas_references: {' and '.join(isomers)} are both {adsorbate}, and a frame of"
            f" {formula} does not say which it holds. Give frames an `adsorbate`, or give energies"
            " per element."
        )
    if isomers:
        return next(iter(isomers.values()))
    if missing := sorted(set(+atoms) - set(gas)):
        raise InputError(
            f"data.gas_references has no energy for {adsorbate} or for {', '.join(missing)}."
            " Add it."
        )
    return sum(gas[symbol] * count for symbol, count in (+atoms).items())


def _formula(name: str) -> Formula | None:
    try:
        return Formula(name.lstrip("*"), strict=True)
    except ValueError:
        return None
