"""Where the third-party data is, and how results are printed."""

import logging
import os
import sys
from pathlib import Path
from statistics import fmean, stdev

import lab

DATA = Path(os.environ.get("LAB_BENCHMARK_DATA", Path(__file__).parents[2] / "shared" / "data"))

logging.getLogger(lab.__name__).setLevel(logging.WARNING)


def data(relative):
    if not (DATA / relative).exists():
        sys.exit(
            f"{DATA / relative} is absent. docs/performance.md says where the data comes from."
        )
    return DATA / relative


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def spread(values):
    """Mean and standard error."""
    values = list(values)
    return f"{fmean(values):.1f} ± {stdev(values) / len(values) ** 0.5:.1f}"
