"""What the demo must show, checked on its output folder: `python -m tests.check_demo DIR`."""

import sys

import polars as pl

import lab

results = lab.Results.open(sys.argv[1])
table = results.table
assert len(table) >= 16
assert set(table["status"]) == {"ok"}
by_slabs = (
    table.group_by("compose.n_slabs").agg(pl.col("test_force_mae").mean()).sort("compose.n_slabs")
)
assert by_slabs["test_force_mae"].is_sorted(descending=True), by_slabs
best = results.pareto().row(-1, named=True)
assert best["test_force_mae"] < best["test_force_mae_zero"] / 2, best
assert (results.folder / "report.html").is_file()
