"""The Pareto front of cost against error, over the means of each recipe's seeds."""

from collections.abc import Sequence

import polars as pl

from models.errors import InputError


def points(table: pl.DataFrame, settings: Sequence[str], x: str, y: str) -> pl.DataFrame:
    """A row per recipe, cheapest first: its means, `n_seeds`, `<y>_sem`, `on_front` and `tied`.

    `tied` marks a point that noise cannot separate from the front: its mean is within two standard
    errors of the best cheaper recipe's. `path` is that of the seed with the lowest `y`.
    """
    for column in (x, y):
        if column not in table.columns or not (
            table[column].dtype.is_numeric() or table[column].dtype == pl.Null
        ):
            raise InputError(
                f"The results have no numbers under '{column}'. Choose a column of `.table`."
            )
    finished = table.filter(
        pl.col("status") == "ok",
        # The seeds that were not stopped are the lucky ones.
        ~(pl.col("status") == "stopped").any().over(settings),
        pl.col(x).cast(pl.Float64).is_finite(),
        pl.col(y).cast(pl.Float64).is_finite(),
    )
    numbers = [
        c for c, kind in table.schema.items() if kind.is_numeric() and c not in (*settings, "seed")
    ]
    error, sem = pl.col(y), pl.col(f"{y}_sem")
    means = finished.group_by(settings, maintain_order=True).agg(
        pl.col(numbers).mean(),
        (error.cast(pl.Float64).std() / pl.len().sqrt()).alias(f"{y}_sem"),
        n_seeds=pl.len(),
        path=pl.col("path").sort_by(y).first(),
    )
    best_before = error.cum_min().shift(1)
    sem_before = pl.when("on_front").then(sem.fill_null(0)).forward_fill().shift(1)
    noise = (sem.fill_null(0) ** 2 + sem_before**2).sqrt()
    return (
        means.sort(x, y)
        .with_columns(on_front=(error < best_before).fill_null(True))
        .with_columns(tied=((error - best_before).abs() < 2 * noise).fill_null(False))
    )
