"""Draws the first table under "Selection" in docs/performance.md, as docs/selection.png."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.selection import PER_ROUND, ROUNDS

DOCS = Path(__file__).parents[1] / "docs"
STYLES = {"`information`": "o-C0", "random": "s:k", "random, twice the labels": "^:C7"}


def main():
    table = re.search(r"\| Pool \| Arm.*?\n\n", (DOCS / "performance.md").read_text(), re.DOTALL)[0]
    figure = Figure(figsize=(11, 3), layout="constrained")
    panels = iter(figure.subplots(1, 4))
    for line in table.strip().splitlines()[2:]:
        pool, arm, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if pool:
            axes = next(panels)
            axes.set(title=pool, xlabel="labels", ylabel="force MAE (meV/Å)")
        labels = PER_ROUND * (1 + ("twice" in arm)) * np.arange(1, ROUNDS + 2)
        errors, noise = np.array([cell.split(" ± ") for cell in cells], float).T
        axes.errorbar(labels, errors, noise, fmt=STYLES[arm], markersize=4, label=arm.strip("`"))
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(DOCS / "selection.png", dpi=90)


if __name__ == "__main__":
    main()
