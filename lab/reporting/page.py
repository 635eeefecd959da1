"""`report.html`: one file that works offline."""

import json
from dataclasses import replace
from html import escape
from pathlib import Path

import polars as pl
from jinja2 import Environment, FileSystemLoader

from lab.files import PathLike, atomic, destination
from lab.reporting import text
from lab.reporting.figures import front_figure
from lab.reporting.results import Results
from models.errors import InputError

PAGE = "report.html"


def _finding(results: Results, front: pl.DataFrame) -> str:
    column = text.error_column(results)
    unit = "meV/Å" if "force" in column else "meV"
    cheapest, best = front.row(0, named=True), front.row(-1, named=True)
    finding = (
        f"The lowest validation error, {text.number(best[column])} {unit}, comes from "
        f"{text.recipe_name(best, results.knobs)}, for {text.number(best['cost'])} core-hours."
    )
    if len(front) > 1:
        finding += (
            f" The cheapest recipe, {text.recipe_name(cheapest, results.knobs)}, gives "
            f"{text.number(cheapest[column])} {unit} for {text.number(cheapest['cost'])}."
        )
    return finding


def render(results: Results) -> str:
    points = text.recipe_points(results)
    failed = results.table.filter(pl.col("status") == "failed").to_dicts()
    values: dict[str, object] = {
        "title": f"Cost against error: {results.folder.name}",
        "notes": [*text.cautions(results), *results.study["notes"]],
        "verdict": text.verdict(results),
        "failures": [
            {"recipe": text.recipe_name(r, results.knobs), "seed": r["seed"], "reason": r["error"]}
            for r in failed
        ],
        "config": json.dumps(results.study["config"], indent=2),
    }
    if len(points):
        front = points.filter("on_front")
        figure = front_figure(results, "cost", text.error_column(results))
        parts = {
            "labels": "label_core_hours",
            "training": "train_core_hours",
            **{s: f"{s}_core_hours" for s in ("sampling", "selection") if "round" in front.columns},
            "GPU-hours": "train_gpu_hours",
            "core-hours in all": "cost",
        }
        values |= {
            "finding": _finding(results, front),
            "figure": figure.to_html(
                full_html=False, include_plotlyjs=True, config={"displaylogo": False}
            ),
            "front": text.point_rows(results, front),
            "rounds": text.round_rows(results),
            "recipes": text.point_rows(results, points),
            "legend": text.legend(results),
            "baselines": text.baselines(results, front.row(-1, named=True)),
            "bill": [
                {
                    "recipe": text.recipe_name(row, results.knobs),
                    **{name: row[key] for name, key in parts.items()},
                }
                for row in front.to_dicts()
            ],
        }
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    environment.filters["number"] = text.number
    return environment.get_template("page.html").render(values).lstrip()


def notebook_view(results: Results) -> str:
    return (
        f'<iframe srcdoc="{escape(render(results))}"'
        ' style="width:100%;height:760px;border:0"></iframe>'
    )


def report(*folders: PathLike, to: PathLike | None = None) -> Path:
    """Writes the front of one or more studies, by default to the first one's `report.html`."""
    if not folders:
        raise InputError("Give at least one results folder.")
    first, *others = studies = [Results.open(folder) for folder in folders]
    if others:
        for other in others:
            if other.study["sets"]["val"]["digest"] != first.study["sets"]["val"]["digest"]:
                raise InputError(
                    f"{other.folder} and {first.folder} were validated on different frames, so one"
                    " front would mislead. Give them the same data.val."
                )
        sets = {
            n: s
            for n, s in first.study["sets"].items()
            if all(o.study["sets"].get(n) == s for o in others)
        }
        tables = [
            s.table.with_columns(study=pl.lit(str(folder)))
            for s, folder in zip(studies, folders, strict=True)
        ]
        study = {
            "sets": sets,
            "trials": sum(s.study["trials"] for s in studies),
            "notes": list(dict.fromkeys(note for s in studies for note in s.study["notes"])),
            "config": {str(s.folder): s.study["config"] for s in studies},
        }
        first = replace(
            first,
            table=pl.concat(tables, how="diagonal_relaxed").select("study", pl.exclude("study")),
            study=study,
        )
    path = destination(to) if to else first.folder / PAGE
    with atomic(path) as partial:
        partial.write_text(render(first), encoding="utf-8")
    return path
