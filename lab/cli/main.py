"""Runs a command, prints its result, and turns users' errors into one line."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import lab
from lab.cli.parser import build_parser

BAD_INPUT, INTERRUPTED = 2, 130


def _run(command: str, options: dict[str, Any]) -> str | None:
    as_json = options.pop("json", False)
    if command in ("train", "sweep"):
        result = getattr(lab, command)(options["config"], *options["overrides"], out=options["out"])
    elif command == "report":
        result = lab.report(*options["folders"], to=options["to"])
    else:
        result = getattr(lab, "import_data" if command == "import" else command)(**options)
    if command in ("info", "eval"):
        from lab.cli.printing import summary  # here, so that --help stays quick

        return json.dumps(result, indent=1) if as_json else summary(result)
    if command in ("sweep", "demo"):
        return f"{result!r}\nOpen {result.folder / 'report.html'}"
    if command == "train":
        return repr(result)
    return None if command == "import" else f"Wrote {result}"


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
