"""Results in words and plain tables, shared by the terminal and the page."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from lab.reporting import campaigns
from lab.reporting.results import Results

UNDERTRAINED = 0.05  # gain in validation loss over the last third of training


def number(value: Any) -> str:
    if value is None:
        return "-"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def plain_table(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = [[name, *(number(row[name]) for row in rows)] for name in rows[0]]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line) for line in zip(*padded, strict=True))


def short_name(setting: str) -> str:
    return setting.partition(".")[2] or setting


def knob_value(value: Any, setting: str) -> str:
    if value is None:
        return "all" if setting.startswith("compose.") else "none"
    return number(value)


def recipe_name(row: Mapping[str, Any], knobs: Sequence[str]) -> str:
    return (
        ", ".join(f"{short_name(knob)} {knob_value(row[knob], knob)}" for knob in knobs)
        or "the recipe"
    )


def error_column(results: Results) -> str:
    """Forces, unless validation has none."""
    has_forces = (
        "val_force_mae" not in results.table.columns or results.table["val_force_mae"].count()
    )
    return "val_force_mae" if has_forces else "val_energy_mae"


def recipe_points(results: Results) -> pl.DataFrame:
    column = error_column(results)
    return results.points(y=column) if column in results.table.columns else pl.DataFrame()


def point_rows(
    results: Results, points: pl.DataFrame, with_standing: bool = False
) -> list[dict[str, Any]]:
    column, knobs, rows = error_column(results), results.knobs, []
    for point in points.iter_rows(named=True):
        sem = point[f"{column}_sem"]
        row: dict[str, Any] = {short_name(knob): knob_value(point[knob], knob) for knob in knobs}
        row |= {"frames": round(point["n_train_frames"]), "core-hours": point["cost"]}
        row["val"] = (
            number(point[column])
            + (f" ± {sem:.2g}" if sem is not None else "")
            + " ~" * point["tied"]
        )
        row |= {name: point.get(column.replace("val", name, 1)) for name in results.test_sets}
        if with_standing and point["front_share"] is not None:
            row["stays"] = f"{point['front_share']:.0%}"
        rows.append(row | ({"": "knee" * point["knee"]} if with_standing else {}))
    return rows


def round_rows(results: Results) -> list[dict[str, Any]]:
    """Of campaigns: each arm's rounds in order."""
    rows = []
    for curve in campaigns.curves(results, error_column(results)).values():
        for row, point in zip(point_rows(results, curve), curve.to_dicts(), strict=True):
            rows.append(
                {
                    **row,
                    "label core-hours": point["label_core_hours"],
                    "on new labels": point.get("new_force_mae"),
                    "stable MD": point.get("md_stable_share"),
                }
            )
    return rows


def verdict(results: Results) -> list[str]:
    return campaigns.savings(results, error_column(results)) + campaigns.ending(results)


def legend(results: Results) -> str:
    unit = "Force MAE in meV/Å" if error_column(results) == "val_force_mae" else "Energy MAE in meV"
    if results.table["seed"].n_unique() == 1:
        return f"{unit}, from one seed."
    return (
        f"{unit}: mean ± standard error over seeds. ~ marks a recipe that noise cannot separate"
        " from the best cheaper one."
    )


def baselines(results: Results, best: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The best recipe beside what needs no training."""
    measures = {
        "force MAE": "force_mae",
        "with zero force": "force_mae_zero",
        "with the starting model": "force_mae_start",
        "energy MAE": "energy_mae",
        "with references alone": "energy_mae_references",
    }
    sets = results.study["sets"]
    shown = {
        title: key
        for title, key in measures.items()
        if any(best.get(f"{s}_{key}") is not None for s in sets)
    }
    return [
        {
            "set": name,
            "frames": size["frames"],
            **{title: best.get(f"{name}_{key}") for title, key in shown.items()},
        }
        for name, size in sets.items()
    ]


def cautions(results: Results) -> list[str]:
    table, notes = results.table, []
    if failed := (table["status"] == "failed").sum():
        notes.append(f"{failed} of {len(table)} trials failed; the `error` column says why.")
    if stopped := (table["status"] == "stopped").sum():
        notes.append(f"{stopped} trials were stopped early, so their recipes are not on the front.")
    if len(table) < results.study["trials"]:
        notes.append(f"Only {len(table)} of {results.study['trials']} trials have ended.")
    if "late_gain" not in table.columns:
        return notes
    if (
        results.knobs
        and "round" not in table.columns
        and (short := (table["late_gain"].fill_null(0) > UNDERTRAINED).sum())
    ):
        notes.append(
            f"{short} of {len(table)} trials were still improving in their last third. More"
            " train.steps would lower their errors, and may widen the gaps between compositions."
        )
    if unseen := (table["val_unseen_share"] > 0).sum():
        most = table.select(pl.col("val_unseen_share").max()).item()
        notes.append(
            f"{unseen} trials lacked an element or condition that validation has, in up to "
            f"{most:.0%} of its frames. Those frames count."
        )
    return notes


def describe(results: Results) -> str:
    parts, points = [], recipe_points(results)
    if len(points):
        front = points.filter("on_front")
        if rounds := round_rows(results):
            parts += [f"{legend(results)}\n{plain_table(rounds)}"]
        elif results.knobs:
            parts += [
                f"Pareto front. {legend(results)}\n{plain_table(point_rows(results, front, True))}"
            ]
        best = front.row(-1, named=True)
        title = f"Lowest error ({recipe_name(best, results.knobs)})" if results.knobs else "Errors"
        parts += [f"{title}, in meV/Å and meV:\n{plain_table(baselines(results, best))}"]
    return "\n\n".join(
        [
            *parts,
            "\n".join([*cautions(results), *verdict(results), f"Results are in {results.folder}"]),
        ]
    )
