"""A study's results, for scripts and notebooks. Opening them needs neither torch nor Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from lab.cost.pareto import points
from lab.files import FORMAT, PathLike, atomic, read_record
from lab.objects import fetch, located, shown
from models.errors import InputError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

TABLE = "results.parquet"
STUDY = "study.json"
TRIALS = "trials"
SECTIONS: tuple[str, ...] = ("data", "compose", "model", "train", "init", "study")
SECTIONS += ("arm", "round", "select", "samplers", "cheap", "warm_start")  # of a campaign
EMPTY = {"arm": pl.String, "round": pl.Int64, "status": pl.String, "trial": pl.String}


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
        if not fetch(path / TABLE).is_file() or not fetch(path / STUDY).is_file():
            raise InputError(
                f"{folder} holds no results. Give the --out folder of a run that has finished a"
                " trial."
            )
        study, table = read_record(path / STUDY), pl.read_parquet(path / TABLE, glob=False)
        # The folder may have moved since it was written.
        return cls(
            path, table.with_columns(path=f"{shown(path / TRIALS)}/" + pl.col("trial")), study
        )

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
        """Every recipe, as the mean of its seeds, with `on_front` and `tied`."""
        return points(self.table, self.settings, x, y)

    def pareto(self, x: str = "cost", y: str = "val_force_mae") -> pl.DataFrame:
        """The recipes that no other beats in both `x` and `y`, cheapest first."""
        front = self.points(x, y).filter("on_front").drop("on_front")
        leading = dict.fromkeys([*self.knobs, x, y, f"{y}_sem", "n_seeds", "tied"])
        return front.select(*leading, pl.exclude(*leading))

    def plot(self, x: str = "cost", y: str = "val_force_mae") -> "Figure":
        from lab.reporting.figures import front_figure

        return front_figure(self, x, y)

    def __repr__(self) -> str:
        from lab.reporting.text import describe

        return shown(describe(self))

    def _repr_html_(self) -> str:
        from lab.reporting.page import notebook_view

        return notebook_view(self)
