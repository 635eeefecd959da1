"""`lab demo` as a newcomer runs it: time, memory of all its processes, and overhead per trial
(Linux).
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import polars as pl

import lab

COMMAND = [str(Path(sys.executable).with_name("lab"))]


def memory(pid):
    """Proportional set size of a process and its descendants, in GB."""
    try:
        fields = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
        children = [
            c
            for task in Path(f"/proc/{pid}/task").iterdir()
            for c in (task / "children").read_text().split()
        ]
        return int(fields[fields.index("Pss:") + 1]) / 1e6 + sum(map(memory, children))
    except (OSError, ValueError):
        return 0.0


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main(out):
    print(f"lab --help: {median(seconds('--help') for _ in range(9)):.2f} s")
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([*COMMAND, "demo", "--out", out]) as demo:
        while demo.poll() is None:
            peak = max(peak, memory(demo.pid))
            time.sleep(3)
    elapsed, table = time.perf_counter() - start, lab.Results.open(out).table
    print(f"lab demo: {len(table)} trials in {elapsed:.0f} s, peak {peak:.2f} GB")
    print(
        table.group_by("compose.n_slabs")
        .agg(pl.col("^(val|test)_force_mae(_zero)?$").mean())
        .sort("compose.n_slabs")
    )

    # What 36 more trials take in all, with nothing to train: an upper bound, as they still
    # evaluate.
    with tempfile.TemporaryDirectory() as folder:
        few, many = (
            seconds(
                "sweep",
                "demo",
                "train.steps=0",
                f"seeds={list(range(n))}",
                "--out",
                f"{folder}/{n}",
            )
            for n in (1, 5)
        )
    print(
        f"A trial without training holds its core for {(many - few) / 36 * 2:.2f} s, with two at a"
        " time"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
