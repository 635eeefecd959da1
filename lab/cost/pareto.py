"""The Pareto front of cost against error, over the means of each recipe's seeds."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from lab.data.frame import Array
from models.errors import InputError

RESAMPLINGS = 400
REACH = 1.1  # of the box in which a hypervolume is measured


def points(table: pl.DataFrame, settings: Sequence[str], x: str, y: str) -> pl.DataFrame:
    """A row per recipe, cheapest first: its means, `n_seeds`, `<y>_sem`, and its standing.

    That is `on_front`, `knee`, `front_share` (null with one seed) and `tied`. The last marks a
    point that noise cannot separate from the front: its mean is within two standard errors of the
    best cheaper recipe's. `path` is that of the seed with the lowest `y`.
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
        each_x=pl.col(x).cast(pl.Float64),
        each_y=error.cast(pl.Float64),
    )
    best_before = error.cum_min().shift(1)
    sem_before = pl.when("on_front").then(sem.fill_null(0)).forward_fill().shift(1)
    noise = (sem.fill_null(0) ** 2 + sem_before**2).sqrt()
    ranked = (
        means.sort(x, y)
        .with_columns(on_front=(error < best_before).fill_null(True))
        .with_columns(tied=((error - best_before).abs() < 2 * noise).fill_null(False))
    )
    is_resampled = bool((ranked["n_seeds"] > 1).any())
    shares = _front_shares(ranked["each_x"], ranked["each_y"]) if is_resampled else None
    return ranked.drop("each_x", "each_y").with_columns(
        knee=_knee(*(ranked[name].to_numpy() for name in (x, y, "on_front"))),
        front_share=pl.lit(None, pl.Float64) if shares is None else shares,
    )


def _scaled(values: Array) -> Array:
    """Ratios matter, unless a column can be zero or less, as forgetting can."""
    return np.log(values) if (values > 0).all() else values


def _knee(costs: Array, errors: Array, on_front: Array) -> Array:
    """The point of the front that lies farthest below the line between its ends, if any does."""
    marks, places = np.zeros(len(costs), bool), np.flatnonzero(on_front)
    if len(places) > 2:
        x, y = _scaled(costs[places]), _scaled(errors[places])
        depths = np.interp(x, x[[0, -1]], y[[0, -1]]) - y
        marks[places[depths.argmax()]] = depths.max() > 0
    return marks


def _front_shares(costs: pl.Series, errors: pl.Series) -> Array:
    """Of resamplings of each recipe's seeds, the share in which it is on the front.

    Both are lists, with a value for each seed.
    """
    counts = costs.list.len().to_numpy().astype(int)
    owner, starts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts
    rng = np.random.default_rng(0)
    drawn = starts[owner] + rng.integers(counts[owner], size=(RESAMPLINGS, len(owner)))
    x, y = (
        np.add.reduceat(column.explode().to_numpy()[drawn], starts, axis=1) / counts
        for column in (costs, errors)
    )
    order = np.lexsort((y, x), axis=1)
    lowest = np.minimum.accumulate(np.take_along_axis(y, order, axis=1), axis=1)
    is_new = np.diff(lowest, axis=1, prepend=np.inf) < 0
    return np.bincount(order[is_new], minlength=len(counts)) / RESAMPLINGS


def hypervolume(front: Array, frame: Array) -> float:
    """The share that `front` dominates of the box around the points of `frame`.

    Both are [points, 2]. The box reaches a tenth of its sides beyond the worst cost and error.
    """
    import moocore

    both = np.column_stack([_scaled(column) for column in np.concatenate([front, frame]).T])
    own, box = np.split(both, [len(front)])
    sides = np.where(np.ptp(box, axis=0) > 0, np.ptp(box, axis=0), 1)
    return float(moocore.hypervolume((own - box.min(axis=0)) / sides, ref=[REACH] * 2) / REACH**2)
