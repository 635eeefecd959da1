"""Elements from the catalogue's formulas."""

from collections.abc import Collection

import polars as pl
from ase.data import atomic_numbers


def element_counts(formulas: pl.Series) -> pl.DataFrame:
    """A row for each element of each distinct formula: `formula`, `number`, `count`."""
    part = pl.col("part")
    return (
        pl.DataFrame({"formula": formulas.unique().sort()})
        .with_columns(part=pl.col("formula").str.extract_all(r"[A-Z][a-z]?\d*"))
        .explode("part")
        .select(
            "formula",
            number=part.str.extract(r"([A-Za-z]+)").replace_strict(
                atomic_numbers, return_dtype=pl.Int64
            ),
            count=part.str.extract(r"(\d+)").cast(pl.Int64).fill_null(1),
        )
    )


def elements_of(formulas: pl.Series) -> frozenset[int]:
    return frozenset(element_counts(formulas)["number"].unique())


def has_other_elements(formulas: pl.Series, known: Collection[int]) -> pl.Series:
    others = element_counts(formulas).filter(~pl.col("number").is_in(list(known)))
    return formulas.is_in(others["formula"].implode())
