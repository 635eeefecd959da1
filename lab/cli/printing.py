"""The results of `lab info` and `lab eval` as text."""

from typing import Any

from lab.reporting.text import number, plain_table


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
