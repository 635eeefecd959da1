"""Runs a command, prints its result, and turns users' errors into one line."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import lab
from lab.cli.parser import build_parser

BAD_INPUT, INTERRUPTED = 2, 130


def _plain(value: Any) -> str:
    from lab.reporting.text import number

    if isinstance(value, dict):
        return ", ".join(f"{key} {number(inner)}" for key, inner in value.items())
    return ", ".join(value) or "none" if isinstance(value, list) else number(value)


def _summary(result: dict[str, Any]) -> str:
    from lab.reporting.text import plain_table

    tables = [
        plain_table(
            [
                {
                    name if key == "value" else key: v
                    for key, v in row.items()
                    if result.get(key, 0) is not None
                }
                for row in rows
            ]
        )
        for name, rows in result.get("slices", {}).items()
    ]
    shown = {key: value for key, value in result.items() if key != "slices" and value is not None}
    lines = [f"{key:<{max(map(len, shown))}}  {_plain(value)}" for key, value in shown.items()]
    units = (
        "Errors are in meV, meV/Å and meV/Å³." if "slices" in result else "Cost is in core-hours."
    )
    return "\n\n".join(["\n".join(lines), *tables, units])


def _run(command: str, options: dict[str, Any]) -> str | None:
    as_json = options.pop("json", False)
    if command in ("train", "sweep"):
        result = getattr(lab, command)(options["config"], *options["overrides"], out=options["out"])
    elif command == "report":
        result = lab.report(*options["folders"], to=options["to"])
    else:
        result = getattr(lab, "import_data" if command == "import" else command)(**options)
    if isinstance(result, dict):
        return json.dumps(result, indent=1) if as_json else _summary(result)
    if command in ("sweep", "demo"):
        return f"{result!r}\nOpen {result.folder / 'report.html'}"
    return {"train": repr(result), "import": None}.get(command, f"Wrote {result}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    parsed, extra = parser.parse_known_args(arguments)
    options = vars(parsed)
    if extra and ("overrides" not in options or any(word.startswith("-") for word in extra)):
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if extra:  # argparse alone refuses key=value after --out
        options["overrides"] = [*options["overrides"], *extra]
    try:
        input_error = lab.InputError
    except ImportError as error:
        print(f"lab: {error}", file=sys.stderr)
        return BAD_INPUT
    try:
        if output := _run(options.pop("command"), options):
            print(output)
    except (input_error, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("lab: stopped. The same command goes on from here.", file=sys.stderr)
        return INTERRUPTED
    return 0
