"""A study's results, for scripts and notebooks. Opening them needs neither torch nor Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from lab.cost.pareto import hypervolume, points
from lab.files import FORMAT, PathLike, atomic, read_record
from lab.objects import fetch, located, shown
from models.errors import InputError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

TABLE = "results.parquet"
STUDY = "study.json"
TRIALS = "trials"
DETAILS = "details.json"  # of a trial
SECTIONS: tuple[str, ...] = ("data", "compose", "model", "train", "init", "study")
SECTIONS += ("arm", "round", "select", "samplers", "cheap", "warm_start")  # of a campaign
EMPTY = {"arm": pl.String, "round": pl.Int64, "status": pl.String, "trial": pl.String}
EMPTY |= dict.fromkeys(("cost", "val_force_mae"), pl.Float64)


def write_table(rows: Sequence[dict[str, Any]], folder: Path) -> None:
    """A setting whose values differ in type, such as 100 and "all", becomes text."""
    names = dict.fromkeys(name for row in rows for name in row)
    table = pl.DataFrame({name: [row.get(name) for row in rows] for name in names}, strict=False)
    table = table if rows else pl.DataFrame(schema=EMPTY)
    with atomic(folder / TABLE) as partial:
        table.write_parquet(partial, metadata={"mlip-lab format": str(FORMAT)})


@dataclass(frozen=True, repr=False)
class Results:
    folder: Path
    table: pl.DataFrame  # a row per trained model
    study: dict[str, Any]  # the config, the evaluation sets, and notes on the split and the bill

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        """Works on a sweep that is still running, too."""
        path = located(folder).absolute()
        if not fetch(path / STUDY).is_file():
            raise InputError(f"{folder} holds no results. Give the --out folder of a run.")
        try:
            table = pl.read_parquet(fetch(path / TABLE).read_bytes())
        except FileNotFoundError:  # no trial has ended yet
            table = pl.DataFrame(schema=EMPTY)
        study = read_record(path / STUDY)
        # The folder may have moved since it was written.
        return cls(
            path, table.with_columns(path=f"{shown(path / TRIALS)}/" + pl.col("trial")), study
        )

    @classmethod
    def join(cls, first: Self, *others: Self) -> Self:
        """Several studies as one, with a column `study`. They must share validation frames."""
        if not others:
            return first
        studies = first, *others
        for other in others:
            if other.study["sets"].get("val") != first.study["sets"].get("val"):
                raise InputError(
                    f"{other.folder} and {first.folder} were validated on different frames, so one"
                    " front would mislead. Give them the same data.val."
                )
        names = [own.folder.name for own in studies]
        names = names if len(set(names)) == len(names) else [shown(own.folder) for own in studies]
        tables = [
            own.table.with_columns(study=pl.lit(n)) for own, n in zip(studies, names, strict=True)
        ]
        sets = first.study["sets"].items()
        record = {
            "sets": {n: s for n, s in sets if all(o.study["sets"].get(n) == s for o in others)},
            "trials": sum(own.study["trials"] for own in studies),
            "notes": list(dict.fromkeys(note for own in studies for note in own.study["notes"])),
        }
        table = pl.concat(tables, how="diagonal_relaxed").select("study", pl.exclude("study"))
        return cls(first.folder, table, record)

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def settings(self) -> list[str]:
        return [name for name in self.table.columns if name.split(".")[0] in SECTIONS]

    @property
    def knobs(self) -> list[str]:
        """The settings that differ between trials."""
        return [name for name in self.settings if self.table[name].n_unique() > 1]

    @property
    def test_sets(self) -> list[str]:
        return [name for name in self.study["sets"] if name != "val"]

    def points(self, x: str = "cost", y: str = "val_force_mae") -> pl.DataFrame:
        """Every recipe, as the mean of its seeds, with its standing against the front."""
        return points(self.table, self.settings, x, y)

    def pareto(self, x: str = "cost", y: str = "val_force_mae") -> pl.DataFrame:
        """The recipes that no other beats in both `x` and `y`, cheapest first."""
        front = self.points(x, y).filter("on_front").drop("on_front")
        leading = dict.fromkeys(
            [*self.knobs, x, y, f"{y}_sem", "n_seeds", "tied", "knee", "front_share"]
        )
        return front.select(*leading, pl.exclude(*leading))

    def hypervolume(
        self, x: str = "cost", y: str = "val_force_mae", within: "Results | None" = None
    ) -> float:
        """The share that the front dominates of the box around all recipes, on log axes.

        To compare studies, give each the same `within`, such as their `join`.
        """
        front, frame = self.pareto(x, y), (within or self).points(x, y)
        arrays = (own.select(x, y).cast(pl.Float64).to_numpy() for own in (front, frame))
        return hypervolume(*arrays) if len(front) else 0.0

    def plot(self, x: str = "cost", y: str = "val_force_mae") -> "Figure":
        from lab.reporting.figures import front_figure

        return front_figure(self, x, y)

    def __repr__(self) -> str:
        from lab.reporting.text import describe

        return shown(describe(self))

    def _repr_html_(self) -> str:
        from lab.reporting.page import notebook_view

        return notebook_view(self)
