"""What a report opens with: the finding, and why it may not hold."""

import polars as pl

from lab.reporting.results import Results
from lab.reporting.text import UNDERTRAINED, error_column, number, recipe_name

GOOD_ENOUGH = 1.25  # times the lowest error
NEAR_ZERO_FORCE = 0.8
SEPARATOR = ", "


def finding(results: Results, front: pl.DataFrame) -> str:
    column = error_column(results)
    unit = "meV/Å" if "force" in column else "meV"
    best = front.row(-1, named=True)
    tested = [
        f"{number(error)} on {name}"
        for name in results.test_sets
        if (error := best.get(column.replace("val", name, 1))) is not None
    ]
    text = (
        f"The lowest validation error, {number(best[column])} {unit}"
        f"{f' ({SEPARATOR.join(tested)})' if tested else ''}, comes from"
        f" {recipe_name(best, results.knobs)}, for {number(best['cost'])} core-hours."
    )
    if len(front) > 1:
        near = front.head(-1).filter(pl.col(column) <= GOOD_ENOUGH * best[column]).head(1)
        other = pl.concat([near, front.filter("knee"), front[-2]]).row(0, named=True)
        text += (
            f" For {other['cost'] / best['cost']:.0%} of that cost,"
            f" {recipe_name(other, results.knobs)} gives {number(other[column])} {unit}."
        )
    return text


def doubts(results: Results, points: pl.DataFrame) -> list[str]:
    column, lines = error_column(results), []
    best = points.sort(column).row(0, named=True)
    if len(results.table) < (planned := results.study["trials"]):
        lines.append(
            f"This rests on {len(results.table)} of the {planned} trials that were planned."
        )
    if len(points) > 1 and "round" not in points.columns:
        gain = points.select(pl.col("late_gain").cast(pl.Float64).fill_null(0).median()).item()
        gap = 1 - best[column] / points.select(pl.col(column).quantile(0.75, "higher")).item()
        if gain > max(UNDERTRAINED, gap):
            lines.append(
                "The trials were too short to tell these recipes apart: their last third of"
                f" training gained {gain:.0%}, and most recipes are within {gap:.0%} of the best."
                " Raise train.steps."
            )
    if best[column] > NEAR_ZERO_FORCE * (best.get(f"{column}_zero") or float("inf")):
        lines.append(
            "The best model is hardly better than predicting zero force, so the trials were too"
            " short or too small to tell compositions apart."
        )
    return lines
