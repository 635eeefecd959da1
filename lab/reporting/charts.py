"""The report's figures besides the front. Plotly reads its texts as HTML, so they are escaped."""

from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go
import polars as pl

from lab.reporting.campaigns import curves
from lab.reporting.figures import (
    COLOURS,
    GREY,
    MANY,
    axis_title,
    escape,
    hover_texts,
    is_wide,
    styled,
)
from lab.reporting.results import Results
from lab.reporting.text import knob_value, recipe_name, short_name

FEW_LEVELS = 12
MOST_BARS = 10
MOST_CURVES = 8
PARTS = {
    "labels": "label_core_hours",
    "replay": "replay_core_hours",
    "starting model": "init_core_hours",
    "sampling": "sampling_core_hours",
    "selection": "selection_core_hours",
}


def knob_figure(results: Results, points: pl.DataFrame, knob: str, y: str) -> go.Figure:
    """Every recipe, and the median at each value if there are few."""
    values, figure = points[knob], go.Figure()
    is_scale = values.dtype.is_numeric() and not values.null_count()
    points = points.sort(
        pl.col(knob).cast(pl.Float64, strict=False).alias("size"), knob, nulls_last=True
    )

    def places(rows: pl.DataFrame) -> list[Any]:
        return [value if is_scale else escape(knob_value(value, knob)) for value in rows[knob]]

    shown = points.gather_every(-(-len(points) // MANY))
    figure.add_scatter(
        x=places(shown),
        y=shown[y].to_list(),
        mode="markers",
        marker={"color": GREY, "size": 6, "opacity": 0.5},
        text=hover_texts(results, shown, "cost", y),
        hoverinfo="text",
    )
    axis: dict[str, Any] = {
        "type": ("log" if is_wide(values) else "linear") if is_scale else "category"
    }
    if values.n_unique() <= FEW_LEVELS:
        medians = points.group_by(knob, maintain_order=True).agg(pl.col(y).median())
        figure.add_scatter(
            x=places(medians),
            y=medians[y].to_list(),
            mode="lines+markers",
            line={"color": COLOURS[0]},
            hovertemplate="median %{y:.3g}<extra></extra>",
        )
        axis["tickvals"] = places(medians)
    figure.update_xaxes(title=escape(short_name(knob)), **axis)
    return styled(figure.update_yaxes(title=axis_title(y)), height=280).update_layout(
        showlegend=False
    )


def bill_parts(front: pl.DataFrame) -> pl.DataFrame:
    """In core-hours, those that are not zero. Training, with GPUs at their price, is the rest."""
    known = {name: pl.col(key).fill_null(0) for name, key in PARTS.items() if key in front.columns}
    parts = front.select(**known, training=pl.col("cost") - pl.sum_horizontal(known.values()))
    return parts.select(part for part in parts if (part > 0).any())


def bill_figure(results: Results, front: pl.DataFrame) -> go.Figure:
    front = front.reverse().gather_every(-(-len(front) // MOST_BARS))
    names = [escape(recipe_name(row, results.knobs)) for row in front.to_dicts()]
    figure = go.Figure()
    for part, colour in zip(bill_parts(front), COLOURS, strict=False):
        figure.add_bar(
            x=part.to_list(),
            y=list(range(len(front))),
            orientation="h",
            name=part.name,
            marker_color=colour,
            width=0.4,
            customdata=names,
            hovertemplate="%{customdata}<br>%{x:.3g} core-hours",
        )
    for place, name in enumerate(names):  # above the bars, where a phone has room for them
        figure.add_annotation(
            x=0, y=place + 0.2, text=name, xanchor="left", yanchor="bottom", showarrow=False
        )
    figure.update_xaxes(title="core-hours").update_yaxes(
        visible=False, range=[-0.4, len(front) - 0.2]
    )
    return styled(figure, height=120 + 42 * len(front)).update_layout(barmode="stack")


def learning_figure(results: Results, y: str) -> go.Figure | None:
    """Of campaigns: each arm's error against what its labels cost."""
    if not (arms := curves(results, y)):
        return None
    figure, families = go.Figure(), list(dict.fromkeys(key[:-1] for key in arms))[:MOST_CURVES]
    for key, curve in arms.items():
        if key[:-1] in families:
            is_random = key[-1] == "random"
            colour = COLOURS[families.index(key[:-1])]
            colour = GREY if is_random and len(families) == 1 else colour
            figure.add_scatter(
                x=curve["label_core_hours"].to_list(),
                y=curve[y].to_list(),
                mode="lines+markers",
                name=escape(", ".join(map(str, key))),
                line={"color": colour, "dash": "dot" if is_random else "solid"},
                error_y={"array": curve[f"{y}_sem"].fill_null(0).to_list(), "thickness": 1},
                text=hover_texts(results, curve, "label_core_hours", y),
                hoverinfo="text",
            )
    figure.update_xaxes(title="cost of labels (core-hours)", rangemode="tozero")
    return styled(
        figure.update_yaxes(title=axis_title(y), type="log", minorloglabels="complete"), 400
    )


def parity_figure(name: str, pairs: list[list[float]]) -> go.Figure:
    what = {"energy": "energy less references (eV)", "force": "force component (eV/Å)"}[name]
    ends = [min(map(min, pairs)), max(map(max, pairs))]
    figure = go.Figure().add_scatter(x=ends, y=ends, mode="lines", line={"color": GREY, "width": 1})
    marker = {"color": COLOURS[0], "size": 5, "opacity": 0.6}
    figure.add_scatter(x=pairs[0], y=pairs[1], mode="markers", marker=marker, name="")
    figure.update_xaxes(title=f"label: {what}").update_yaxes(title="model")
    return styled(figure, height=320).update_layout(showlegend=False)


def slice_rows(slices: Mapping[str, list[dict[str, Any]]]) -> list[dict[str, Any]]:
    return [
        {
            "slice": f"{name.replace('_', ' ')} {row['value']}",
            "frames": row["frames"],
            "force MAE": row["force_mae"],
            "with zero force": row["force_mae_zero"],
            "energy MAE": row["energy_mae"],
        }
        for name, rows in slices.items()
        for row in rows
    ]
