"""The Pareto plot."""

import html
from math import log10

import plotly.graph_objects as go
import polars as pl
from plotly.colors import qualitative

from lab.reporting.campaigns import curves
from lab.reporting.results import Results
from lab.reporting.text import knob_value, number, recipe_name, short_name

MOST_COLOURS = 8
COLOURS = qualitative.D3
MANY = 300  # recipes, beyond which points are small and have no bars
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "star")
INK, GREY = "#222222", "#888888"


def escape(text: str) -> str:
    """Plotly reads its texts as HTML, but knows no entity for quotes."""
    return html.escape(text, quote=False)


def axis_title(column: str) -> str:
    if column == "cost":
        return "labels and training (core-hours)"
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
    for colour, group in zip(COLOURS, by_colour, strict=False):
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
                "size": 11 if len(points) <= MANY else 4,
                "symbol": symbols,
                "line": {"width": 2 if len(points) <= MANY else 1, "color": colour},
            },
            error_y={
                "array": group[f"{y}_sem"].fill_null(0) if len(points) <= MANY else None,
                "color": colour,
                "thickness": 1,
                "width": 3,
            },
            text=hover_texts(results, group, x, y),
            hoverinfo="text",
        )
        if few:
            _legend_entry(figure, few[0], rows[0][few[0]], colour, "circle")
    for value, symbol in shapes.items():
        _legend_entry(figure, str(shape_knob), value, GREY, symbol)

    for knee in front.filter("knee").to_dicts():
        ring = {"color": INK, "size": 22, "symbol": "circle-open"}
        figure.add_scatter(
            x=[knee[x]], y=[knee[y]], mode="markers", marker=ring, name="knee", hoverinfo="skip"
        )
    for update, column in ((figure.update_xaxes, x), (figure.update_yaxes, y)):
        scale = "log" if is_wide(points[column]) else "linear"
        update(title=axis_title(column), type=scale, minorloglabels="complete")
    _add_baselines(figure, points, y)
    return styled(figure, height=480)


def is_wide(values: pl.Series) -> bool:
    """Enough for a log axis."""
    own = values.to_numpy()
    return bool(len(own) and own.max() > 5 * own.min() > 0)


def hover_texts(results: Results, points: pl.DataFrame, x: str, y: str) -> list[str]:
    knobs = results.knobs
    return [
        "<br>".join(escape(recipe_name(row, [knob])) for knob in knobs)
        + f"<br><b>{number(row[y])} for {number(row[x])}</b>"
        for row in points.select(*dict.fromkeys([*knobs, x, y])).to_dicts()
    ]


def styled(figure: go.Figure, height: int) -> go.Figure:
    """By hand: one of Plotly's templates takes longer to load than all the figures to make."""
    axis = {"gridcolor": "#e8e8e8", "zeroline": False, "automargin": True}
    return figure.update_layout(
        template="none",
        height=height,
        margin={"t": 28, "r": 10, "l": 10, "b": 10},
        legend={"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
        xaxis=axis,
        yaxis=axis,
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
                figure.add_hline(level, line=line)
                # On a log axis, Plotly places notes by the logarithm.
                place = log10(level) if figure.layout.yaxis.type == "log" else level
                figure.add_annotation(
                    text=name,
                    x=1,
                    xref="x domain",
                    y=place,
                    xanchor="right",
                    yanchor="bottom",
                    showarrow=False,
                )
