"""Runs a command, prints its result, and turns users' errors into one line."""

import glob
import json
import re
import sys
from collections.abc import Sequence
from typing import Any

import lab
from lab.cli.parser import build_parser

BAD_INPUT, INTERRUPTED = 2, 130


def _run(command: str, options: dict[str, Any]) -> str | None:
    as_json = options.pop("json", False)
    result: Any
    if command == "plan":
        from lab.reporting.plans import describe_plan

        result = lab.plan(options.pop("folder"), *options.pop("overrides"), **options)
        return json.dumps(result, indent=1) if as_json else describe_plan(result)
    if options.pop("dry_run", False):
        from lab.cli.printing import expected

        return expected(lab.dry_run(options["config"], *options["overrides"], out=options["out"]))
    if command == "label":  # argparse gives SRC every word ahead of the first option
        words = [*options.pop("sources"), *options.pop("overrides")]
        overrides = [w for w in words if re.match(r"[\w.]+=", w) and not glob.glob(w)]
        result = lab.label([w for w in words if w not in overrides], *overrides, **options)
    elif "config" in options:
        result = getattr(lab, command)(options.pop("config"), *options.pop("overrides"), **options)
    elif command == "report":
        result = lab.report(*options["folders"], to=options["to"], figures=options["figures"])
    else:
        result = getattr(lab, "import_data" if command == "import" else command)(**options)
    if command in ("info", "eval"):
        from lab.cli.printing import summary  # here, so that --help stays quick

        return json.dumps(result, indent=1) if as_json else summary(result)
    if command in ("sweep", "demo", "campaign"):
        return f"{result!r}\nOpen {result.folder / 'report.html'}"
    if command == "train":
        return repr(result)
    return None if command in ("import", "label") else f"Wrote {result}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    parsed, extra = parser.parse_known_args(arguments)
    options = vars(parsed)
    if extra and ("overrides" not in options or any(word.startswith("-") for word in extra)):
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if options["command"] == "sweep" and not (options["out"] or options["dry_run"]):
        parser.error("the following arguments are required: --out")
    if extra:  # argparse alone refuses key=value after --out
        options["overrides"] = [*options["overrides"], *extra]
    try:
        input_error = lab.InputError
    except ImportError as error:
        print(f"lab: {error}", file=sys.stderr)
        return BAD_INPUT
    from lab.objects import shown

    try:
        if output := _run(options.pop("command"), options):
            print(shown(output))
    except (input_error, OSError) as error:
        print(f"lab: {shown(error)}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("lab: stopped. The same command goes on from here.", file=sys.stderr)
        return INTERRUPTED
    return 0
