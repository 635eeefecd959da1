"""The results of `lab info`, `lab eval` and a dry run as text."""

from typing import Any

import polars as pl

from lab.reporting.text import number, plain_table, short_name


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {number(inner)}" for key, inner in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return number(value)


def summary(result: dict[str, Any]) -> str:
    shown = {key: value for key, value in result.items() if key != "slices" and value is not None}
    width = max(map(len, shown))
    parts = ["\n".join(f"{key:<{width}}  {_plain(value)}" for key, value in shown.items())]
    if "slices" not in result:
        return f"{parts[0]}\n\nCost is in core-hours."
    for name, rows in result["slices"].items():
        parts.append(
            plain_table([{name: row["value"], **{key: row[key] for key in shown}} for row in rows])
        )
    return "\n\n".join([*parts, "Errors are in meV, meV/Å and meV/Å³."])


def expected(trials: pl.DataFrame) -> str:
    """Of `lab sweep --dry-run`."""
    left = trials.filter(~pl.col("finished"))
    rows = [{short_name(name): value for name, value in row.items()} for row in trials.to_dicts()]
    dearest = trials["label_core_hours"].to_numpy().max()
    return (
        f"{plain_table(rows)}\n\n{len(left)} of {len(trials)} trials are to run. Their training"
        f" should take {left['training_core_hours'].sum():.3g} core-hours, by a few steps timed on"
        f" this machine. The dearest recipe's labels cost {dearest:.3g}, which a sweep does not pay"
        " again. A search will choose other points than these; a grid will not."
    )
