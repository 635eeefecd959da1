"""The Pareto plot."""

from html import escape

import plotly.graph_objects as go
import polars as pl
from plotly.colors import qualitative

from lab.reporting.campaigns import curves
from lab.reporting.results import Results
from lab.reporting.text import knob_value, number, recipe_name, short_name

MOST_COLOURS = 8
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "star")
INK, GREY = "#222222", "#888888"


def _axis_title(column: str) -> str:
    if column == "cost":
        return "cost of labels and training (core-hours)"
    unit = " (meV/Å)" if "_force_" in column else " (meV)" if "_energy_mae" in column else ""
    return (
        escape(
            column.replace("val_", "validation ")
            .replace("_", " ")
            .replace("mae", "MAE")
            .replace("rmse", "RMSE")
        )
        + unit
    )


def front_figure(results: Results, x: str, y: str) -> go.Figure:
    """Colour follows the first knob with few values, and shape the second.

    Tied points are hollow.
    """
    points, figure = results.points(x, y), go.Figure()
    front = points.filter("on_front")
    line = {"color": INK, "width": 1.5, "shape": "hv"}
    figure.add_scatter(
        x=front[x], y=front[y], mode="lines", line=line, name="Pareto front", hoverinfo="skip"
    )

    for key, curve in curves(results, y).items():
        line = {"color": GREY, "width": 1, "dash": "dot" if key[-1] == "random" else "solid"}
        figure.add_scatter(
            x=curve[x], y=curve[y], mode="lines", line=line, showlegend=False, hoverinfo="skip"
        )

    knobs = [knob for knob in results.knobs if knob != "round"]  # which the lines show
    few = [knob for knob in knobs if points[knob].n_unique() <= MOST_COLOURS]
    by_colour = points.sort(few[0], nulls_last=True).partition_by(few[0]) if few else [points]
    shape_knob = next((knob for knob in few[1:] if points[knob].n_unique() <= len(SYMBOLS)), None)
    shapes = (
        dict(zip(points[shape_knob].unique().sort(), SYMBOLS, strict=False)) if shape_knob else {}
    )
    for colour, group in zip(qualitative.D3, by_colour, strict=False):
        rows = group.to_dicts()
        symbols = [
            shapes.get(row.get(shape_knob or ""), "circle") + "-open" * row["tied"] for row in rows
        ]
        figure.add_scatter(
            x=group[x],
            y=group[y],
            mode="markers",
            showlegend=False,
            marker={
                "color": colour,
                "size": 11,
                "symbol": symbols,
                "line": {"width": 2, "color": colour},
            },
            error_y={
                "array": group[f"{y}_sem"].fill_null(0),
                "color": colour,
                "thickness": 1,
                "width": 3,
            },
            text=[
                f"{escape(recipe_name(row, results.knobs))}<br>{number(row[y])} for"
                f" {number(row[x])}"
                for row in rows
            ],
            hoverinfo="text",
        )
        if few:
            _legend_entry(figure, few[0], rows[0][few[0]], colour, "circle")
    for value, symbol in shapes.items():
        _legend_entry(figure, str(shape_knob), value, GREY, symbol)

    _add_baselines(figure, points, y)
    wide = len(points) > 0 and points.select(
        pl.col(x).max() > 5 * pl.col(x).min(), positive=pl.col(x).min() > 0
    ).row(0) == (True, True)
    figure.update_xaxes(
        title=_axis_title(x), type="log" if wide else "linear", minorloglabels="complete"
    )
    figure.update_yaxes(title=_axis_title(y))
    return figure.update_layout(
        template="plotly_white",
        height=480,
        margin={"t": 20, "r": 10},
        legend={"orientation": "h", "y": -0.2},
    )


def _legend_entry(figure: go.Figure, knob: str, value: object, colour: str, symbol: str) -> None:
    name = escape(f"{short_name(knob)} {knob_value(value, knob)}")
    figure.add_scatter(
        x=[None],
        y=[None],
        mode="markers",
        name=name,
        marker={"color": colour, "size": 10, "symbol": symbol},
    )


def _add_baselines(figure: go.Figure, points: pl.DataFrame, y: str) -> None:
    """Those that are near enough to share the axis. The report's table has all of them."""
    for suffix, name in (
        ("zero", "predicting zero"),
        ("start", "starting model"),
        ("references", "references alone"),
    ):
        if f"{y}_{suffix}" in points.columns:
            level, highest = points.select(pl.col(f"{y}_{suffix}").min(), pl.col(y).max()).row(0)
            if level is not None and level < 3 * highest:
                line = {"color": GREY, "dash": "dash", "width": 1}
                figure.add_hline(
                    level, line=line, annotation_text=name, annotation_position="top right"
                )
