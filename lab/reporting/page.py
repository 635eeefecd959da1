"""`report.html`: one file that works offline."""

import io
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import polars as pl
from jinja2 import Environment, FileSystemLoader
from plotly.offline import get_plotlyjs
from ruamel.yaml import YAML

from lab.files import PathLike, atomic, destination, read_record
from lab.objects import fetch, located, shown
from lab.reporting import charts, text
from lab.reporting.figures import front_figure
from lab.reporting.findings import doubts, finding
from lab.reporting.results import DETAILS, Results
from models.errors import InputError

PAGE = "report.html"
MOST_ROWS = 200  # of a table
MOST_KNOBS = 9


def _details(front: pl.DataFrame) -> dict[str, Any]:
    """Of the best model. The table alone may have been copied."""
    path = fetch(located(front["path"][-1]) / DETAILS)
    return read_record(path) if path.exists() else {"slices": {}, "parity": {}}


def figures_of(results: Results, points: pl.DataFrame) -> dict[str, go.Figure]:
    column, front = text.error_column(results), points.filter("on_front")
    figures = {
        "front": front_figure(results, "cost", column),
        "bill": charts.bill_figure(results, front),
    }
    if learning := charts.learning_figure(results, column):
        figures["learning"] = learning
    for knob in () if learning else [k for k in results.knobs if k != "study"][:MOST_KNOBS]:
        figures[f"knob-{knob}"] = charts.knob_figure(results, points, knob, column)
    for name, pairs in _details(front)["parity"].items():
        if pairs[0]:
            figures[f"parity-{name}"] = charts.parity_figure(name, pairs)
    return figures


def render(results: Results, sources: Sequence[Results]) -> str:
    """`results` joins the `sources`, or is the only one."""
    points = text.recipe_points(results)
    failed = results.table.filter(pl.col("status") == "failed").to_dicts()
    knobs = results.knobs
    values: dict[str, object] = {
        "title": f"Cost against error: {', '.join(own.folder.name for own in sources)}",
        "notes": [*text.cautions(results), *results.study["notes"]],
        "verdict": text.verdict(results),
        "failures": [
            {"recipe": text.recipe_name(r, knobs), "seed": r["seed"], "reason": r["error"]}
            for r in failed
        ],
        "sources": list(map(_origin, sources)),
        "most_rows": MOST_ROWS,
    }
    if len(points):
        front, figures = points.filter("on_front"), figures_of(results, points)
        options = {
            "displaylogo": False,
            "responsive": True,
            "modeBarButtons": [["toImage", "resetScale2d"]],
        }
        parts = charts.bill_parts(front).with_columns(front["cost"].alias("in all"))
        trained = results.table.select(pl.col("^train_(core|gpu)_hours$").sum()).row(0)
        values |= {
            "finding": finding(results, front),
            "warnings": doubts(results, points),
            "plotly": get_plotlyjs(),
            "figures": {
                name: figure.to_html(options, include_plotlyjs=False, full_html=False)
                for name, figure in figures.items()
            },
            "knobs": any(name.startswith("knob") for name in figures),
            "front": text.point_rows(results, front, with_standing=True),
            "front_note": '"Stays" is how often a recipe is on the front when seeds are resampled.'
            * bool((front["n_seeds"] > 1).any()),
            "comparison": _compared(results, sources) if len(sources) > 1 else None,
            "rounds": text.round_rows(results),
            "recipes": text.point_rows(results, points),
            "legend": text.legend(results),
            "baselines": text.baselines(results, front.row(-1, named=True)),
            "slices": charts.slice_rows(_details(front)["slices"]),
            "bill": [
                {"recipe": text.recipe_name(row, knobs), **own}
                for row, own in zip(front.to_dicts(), parts.to_dicts(), strict=True)
            ],
            "spent": ""
            if "round" in front.columns
            else "Training all trials took {:.3g} core-hours and {:.3g} GPU-hours.".format(
                *trained
            ),
        }
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    environment.filters["number"] = text.number
    return environment.get_template("page.html").render(values).lstrip()


def _compared(results: Results, sources: Sequence[Results]) -> list[dict[str, Any]]:
    column, rows = text.error_column(results), []
    for own in (own for own in sources if len(text.recipe_points(own))):
        best = own.pareto(y=column).row(-1, named=True)
        rows.append(
            {
                "study": own.folder.name,
                "trials": len(own.table),
                "lowest error": best[column],
                "its core-hours": best["cost"],
                "hypervolume": own.hypervolume(y=column, within=results),
            }
        )
    return rows


def _origin(results: Results) -> dict[str, str]:
    config, sets = results.study["config"], results.study["sets"]
    yaml, written = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(config, written)
    versions = ", ".join(f"{name} {own}" for name, own in results.study["versions"].items())
    frames = ", ".join(f"{name} {own['frames']} ({own['digest']})" for name, own in sets.items())
    return {
        "command": "campaign" if "oracle" in config else "sweep",
        "config": shown(written.getvalue()),
        "facts": f"It ran with {versions}. Evaluation frames, with their digests: {frames}.",
    }


def notebook_view(results: Results) -> str:
    return (
        f'<iframe srcdoc="{escape(render(results, [results]))}"'
        ' style="width:100%;height:760px;border:0"></iframe>'
    )


def report(*folders: PathLike, to: PathLike | None = None, figures: PathLike | None = None) -> Path:
    """Writes the front of one or more studies, by default to the first one's `report.html`.

    The folder `figures` gets each figure as PDF and PNG.
    """
    if not folders:
        raise InputError("Give at least one results folder.")
    sources = [Results.open(folder) for folder in folders]
    results = Results.join(*sources)
    path = destination(to) if to else results.folder / PAGE
    with atomic(path) as partial:
        partial.write_text(render(results, sources), encoding="utf-8")
    if figures and len(points := text.recipe_points(results)):
        from lab.reporting.print_figures import save_for_print

        for name, figure in figures_of(results, points).items():
            save_for_print(figure, destination(figures) / re.sub(r"[^\w.-]", "_", name))
    return path
