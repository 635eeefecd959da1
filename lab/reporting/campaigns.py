"""What a report says of a campaign: why it ended, its rounds, and what it saved against random."""

from typing import Any

import numpy as np
import polars as pl

from lab.reporting.results import Results

ENDINGS = {
    "budget": "the budget covers no more labels",
    "target": "the target error is reached",
    "plateau": "the error has reached a plateau",
    "rounds": "all rounds are done",
    "candidates": "no new candidate is left",
    "failure": "a campaign failed",
}


def ending(results: Results) -> list[str]:
    study = results.study
    if "ended_by" not in study:
        return []
    reasons = [ENDINGS[name] for name in (study["ended_by"] or "").split(", ") if name in ENDINGS]
    lines = [f"Stopped: {'; '.join(reasons)}."] if reasons else []
    if study["awaited"]:
        lines.append(
            f"It is awaiting labels: run the {study['awaited']} calculations that"
            f" {results.folder / 'awaiting.txt'} lists, and then the same command."
        )
    spent = f"Spent or reserved: {study['spent_core_hours']:.3g} core-hours"
    return [
        *study["cautions"],
        *(lines or ["The campaign has not ended."]),
        f"{spent}, yardstick and all arms included.",
    ]


def curves(results: Results, y: str) -> dict[tuple[Any, ...], pl.DataFrame]:
    """The means of each campaign's rounds, by its other knobs and then its arm."""
    if "arm" not in results.table.columns or y not in results.table.columns:
        return {}
    points = results.points(y=y).drop_nulls("arm").sort("arm", "round")
    others = [knob for knob in results.knobs if knob not in ("round", "arm")]
    return points.partition_by(*others, "arm", as_dict=True)


def cost_to_reach(costs: np.ndarray, errors: np.ndarray, aim: float) -> float | None:
    """Where the curve first falls to `aim`, on log axes between rounds. None if it never does."""
    if not (reached := np.flatnonzero(errors <= aim)).size:
        return None
    if not (first := reached[0]) or not costs[first - 1] or not errors[first]:
        return float(costs[first])
    pair = [first, first - 1]
    return float(np.exp(np.interp(np.log(aim), np.log(errors[pair]), np.log(costs[pair]))))


def savings(results: Results, y: str) -> list[str]:
    """A sentence for each campaign that has a random arm, whichever arm did better."""
    lines, by_arm = [], curves(results, y)
    for (*knobs, arm), active in by_arm.items():
        random = by_arm.get((*knobs, "random"))
        if arm != "active" or random is None or len(random) < 2:
            continue
        # The lowest error that both reach, so that nothing is extrapolated.
        aim = max(curve[y].to_numpy().min() for curve in (active, random))
        shares = []
        for column, what in (("label_core_hours", "label cost"), ("cost", "whole cost")):
            ours, theirs = (
                cost_to_reach(curve[column].to_numpy(), curve[y].to_numpy(), aim)
                for curve in (active, random)
            )
            if ours is not None and theirs:
                shares.append(f"{ours / theirs:.0%} of its {what}")
        seeds = min(active["n_seeds"][-1], random["n_seeds"][-1])
        name = f" ({', '.join(map(str, knobs))})" if knobs else ""
        lines.append(
            f"Against random selection{name}, reaching a validation error of {aim:.3g} took"
            f" {' and '.join(shares)} ({f'mean of {seeds} seeds' if seeds > 1 else 'one seed'})."
        )
    return lines
