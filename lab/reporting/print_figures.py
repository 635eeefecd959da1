"""Draws the report's figures again with Matplotlib, as PDF and PNG. Plotly would need a browser."""

from html import unescape
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import plotly.graph_objects as go
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from lab.files import atomic

MARKERS = {
    "circle": "o",
    "square": "s",
    "diamond": "D",
    "triangle-up": "^",
    "cross": "P",
    "star": "*",
}
# Names are not formulas, and journals ask for TrueType fonts.
STYLE: Any = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}
WIDTH, DPI = 5.0, 300  # inches


def save_for_print(figure: go.Figure, stem: Path) -> None:
    with matplotlib.rc_context(STYLE):
        drawn = _drawn(figure)
        for suffix in ("pdf", "png"):
            with atomic(stem.with_name(f"{stem.name}.{suffix}")) as partial:
                drawn.savefig(partial, dpi=DPI)


def _drawn(figure: go.Figure) -> Figure:
    layout = figure.layout
    drawn = Figure(figsize=(WIDTH, max(layout.height / 120, 2.5)), layout="constrained")
    axes, stacked = drawn.subplots(), 0.0
    for trace in figure.data:
        x, y = (
            [unescape(v) if isinstance(v, str) else v for v in own] for own in (trace.x, trace.y)
        )
        label = unescape(trace.name) if trace.name and trace.showlegend is not False else None
        if trace.type == "bar":
            axes.barh(y, x, trace.width, stacked, color=trace.marker.color, label=label)
            stacked = stacked + np.array(x)
        else:
            _scatter(axes, trace, x, y, label)
    for shape in layout.shapes:
        axes.axhline(shape.y0, color=shape.line.color, linestyle="--", linewidth=0.8)
    for note in layout.annotations:
        frame = axes.get_yaxis_transform() if note.xref == "x domain" else axes.transData
        height = 10**note.y if layout.yaxis.type == "log" else note.y
        axes.text(
            note.x, height, unescape(note.text), ha=note.xanchor, va="bottom", transform=frame
        )
    for name, given in (("x", layout.xaxis), ("y", layout.yaxis)):
        axis = getattr(axes, f"{name}axis")
        axis.set(label_text=unescape(given.title.text or ""), visible=given.visible is not False)
        if given.range:
            axes.set(**{f"{name}lim": given.range})
        if given.type == "log":
            axes.set(**{f"{name}scale": "log"})
            axis.set_major_locator(
                LogLocator(
                    subs=(1, 2, 5) if np.diff(np.log10(axis.get_data_interval())) < 3 else (1,)
                )
            )
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_formatter(NullFormatter())
        if given.tickvals and given.type != "category":
            axis.set_ticks(given.tickvals)
    axes.spines[["top", "right"]].set_visible(False)
    if layout.showlegend is not False and axes.get_legend_handles_labels()[0]:
        drawn.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return drawn


def _scatter(axes: Any, trace: Any, x: list[Any], y: list[Any], label: str | None) -> None:
    colour, marker = trace.marker.color or trace.line.color, trace.marker
    if trace.error_y.array is not None:
        axes.errorbar(x, y, trace.error_y.array, fmt="none", ecolor=colour, elinewidth=0.8)
    if "lines" in trace.mode:
        steps = "steps-post" if trace.line.shape == "hv" else "default"
        dash = ":" if trace.line.dash == "dot" else "-"
        axes.plot(x, y, dash, color=colour, drawstyle=steps, linewidth=1.2, label=label)
    if "markers" in trace.mode:
        symbols = np.broadcast_to(marker.symbol or "circle", len(x))
        for symbol in np.unique(symbols):
            axes.plot(
                np.array(x)[symbols == symbol],
                np.array(y)[symbols == symbol],
                MARKERS[symbol.removesuffix("-open")],
                color=colour,
                alpha=marker.opacity,
                markersize=0.55 * (marker.size or 6),
                fillstyle="none" if symbol.endswith("-open") else "full",
                label=None if "lines" in trace.mode else label,
            )
