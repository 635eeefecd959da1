"""Counts of a catalogue, and what in it would spoil a study."""

from typing import Any

import polars as pl

from lab.data.catalogue import IS_LABELLED, IS_REJECTED, ISOLATED_ATOM
from strategies.composition import SYSTEM

LARGE_FORCE = 50.0  # eV/Å; OMol25's filter


def _tally(catalogue: pl.DataFrame, column: str) -> dict[str, int]:
    return dict(catalogue[column].value_counts().sort(column).rows())


def counts(catalogue: pl.DataFrame) -> dict[str, Any]:
    rejected = _tally(catalogue.filter(IS_REJECTED), "rejected_for")
    catalogue = catalogue.filter(~IS_REJECTED)
    sizes = catalogue["n_atoms"]
    return {
        "frames": len(catalogue),
        "systems": catalogue.select(SYSTEM).n_unique(),
        "slabs": catalogue["slab_id"].drop_nulls().n_unique(),
        "atoms": {"least": sizes.min(), "median": sizes.median(), "most": sizes.max()},
        "fidelities": _tally(catalogue, "fidelity"),
        "kinds": _tally(catalogue, "kind"),
        "rejected": rejected,
    }


def problems(catalogue: pl.DataFrame) -> list[str]:
    catalogue = catalogue.filter(~IS_REJECTED)
    label = pl.struct("geometry", "fidelity", "is_spin_off", "charge", "spin")
    movable = (pl.col("n_free") > 0) & (pl.col("kind") != ISOLATED_ATOM)
    checks = {
        "have no label and are never used": ~IS_LABELLED,
        "have no energy": IS_LABELLED & pl.col("energy").is_null(),
        "have no forces": IS_LABELLED & movable & pl.col("fmax").is_null(),
        "have forces that are all zero": (pl.col("fmax") == 0) & (pl.col("fmax").median() == 0),
        f"have a force above {LARGE_FORCE:g} eV/Å; check their units": pl.col("fmax") > LARGE_FORCE,
        "repeat an earlier structure": ~label.is_first_distinct(),
    }
    found = catalogue.select(check.sum().alias(text) for text, check in checks.items()).row(
        0, named=True
    )
    return [f"{count} frames {text}" for text, count in found.items() if count]
