"""Which old frames to replay. Each rule is an order, so smaller sets lie within larger ones."""

from typing import Literal

import polars as pl

from strategies.composition import frame_priority, require
from strategies.formulas import element_counts, elements_of

ReplayRule = Literal["random", "elements", "diverse"]


def choose_replay(
    replay: pl.DataFrame, pool: pl.DataFrame, size: int, rule: ReplayRule, seed: int
) -> pl.DataFrame:
    """`pool` is all of the new data, so that the choice does not depend on other knobs."""
    require("replay_size", size, len(replay), "replay frames once the held-out ones are removed")
    if not size:
        return replay.clear()
    if rule == "diverse":
        return diverse_order(replay, seed).head(size)
    shuffled = replay.sort(frame_priority(replay, seed, "replay"))
    if rule == "random":
        return shuffled.head(size)
    shared = pl.col("number").is_in(list(elements_of(pool["formula"])))
    overlap = element_counts(replay["formula"]).group_by("formula").agg(overlap=shared.mean())
    ranked = shuffled.join(overlap, on="formula", maintain_order="left")
    return ranked.sort("overlap", descending=True, maintain_order=True).drop("overlap").head(size)


def diverse_order(frames: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Takes turns among sets of elements, then among their formulas and trajectories."""
    ordered = frames.sort(frame_priority(frames, seed, "replay"))
    for level in (pl.col("sid"), pl.col("formula"), pl.col("formula").str.replace_all(r"\d", "")):
        ordered = ordered.sort(pl.int_range(pl.len()).over(level), maintain_order=True)
    return ordered
