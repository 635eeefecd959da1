"""Which frames to train on: catalogue in, catalogue out.

The knobs apply in the order kinds, slabs, systems per slab, frames per system, cap. For one seed, a
smaller value of a knob picks a subset of what a larger one picks, ahead of the knobs that follow.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from models.errors import InputError
from strategies.draws import priority, spread_order

FrameRule = Literal["first", "random", "force_stratified"]
# One trajectory. Files may reuse a sid for different systems.
SYSTEM = ("sid", "formula", "fidelity")
CLEAN_SLAB = "slab"
SEQUENTIAL_KINDS = ("relaxation", "md", CLEAN_SLAB)  # each frame comes from the one before


@dataclass(frozen=True)
class Knobs:
    n_slabs: int | None = None
    systems_per_slab: int | None = None
    k_frames: int | None = None
    frame_rule: FrameRule = "first"
    kinds: Mapping[str, float] = field(default_factory=dict)
    n_frames: int | None = None


def require(knob: str, asked: int, available: int, what: str) -> None:
    if asked > available:
        raise InputError(
            f"compose.{knob} is {asked}, but there are only {available} {what}. Lower it, or add"
            " data."
        )


def without_clean_slabs(frames: pl.DataFrame) -> pl.DataFrame:
    """Clean slabs are references, unless they are all that there is."""
    others = frames.filter(pl.col("kind") != CLEAN_SLAB)
    return others if len(others) else frames


def frame_priority(frames: pl.DataFrame, seed: int, purpose: str) -> pl.Series:
    return priority(frames["geometry"] ^ frames["fid"].reinterpret(signed=False), seed, purpose)


def compose(pool: pl.DataFrame, knobs: Knobs, seed: int) -> pl.DataFrame:
    if unknown := sorted(set(knobs.kinds) - set(pool["kind"].unique())):
        present = ", ".join(pool["kind"].unique().sort())
        raise InputError(
            f"compose.kinds names '{unknown[0]}', but the training data has only: {present}."
        )
    if CLEAN_SLAB not in knobs.kinds:
        pool = without_clean_slabs(pool)
    systems = _choose_systems(
        pool.group_by(*SYSTEM, "kind").agg(pl.col("slab_id").min()), knobs, seed
    )
    frames = pool.join(systems, on=(*SYSTEM, "kind"), how="semi", maintain_order="left")
    if knobs.k_frames is not None:
        frames = _k_frames(frames, knobs.k_frames, knobs.frame_rule, seed)
    if knobs.n_frames is not None:
        require("n_frames", knobs.n_frames, len(pool), "training frames after the split")
        frames = frames.filter(
            frame_priority(frames, seed, "cap").rank("ordinal") <= knobs.n_frames
        )
    if frames.is_empty():
        raise InputError("compose leaves no frame to train on. Raise the shares in compose.kinds.")
    return frames


def _choose_systems(systems: pl.DataFrame, knobs: Knobs, seed: int) -> pl.DataFrame:
    """Systems on no slab, such as gas molecules, are untouched by the knobs that count slabs."""
    systems = systems.with_columns(
        slab_order=priority(systems["slab_id"].fill_null(""), seed, "slab"),
        order=priority(systems["sid"], seed, "system"),
    ).sort("slab_order", "order", *SYSTEM, "kind")
    on_slab = pl.col("slab_id").is_not_null()

    # Each kind's share is spread along the slabs' order, so that it holds for any number of slabs.
    for kind, share in knobs.kinds.items():
        members = (systems["kind"] == kind).arg_true()
        turns = pl.Series(spread_order(len(members), seed))
        dropped = members.filter(turns >= max(round(share * len(members)), share > 0))
        systems = systems.filter(~pl.int_range(pl.len()).is_in(dropped.implode()))

    if knobs.systems_per_slab is not None:
        counted = on_slab & (pl.col("kind") != CLEAN_SLAB)
        place = counted.cum_sum().over("slab_id")
        most = systems.select(place.max().fill_null(0)).item()
        require("systems_per_slab", knobs.systems_per_slab, most, "systems on the fullest slab")
        systems = systems.filter(~counted | (place <= knobs.systems_per_slab))

    if knobs.n_slabs is not None:
        slabs = systems["slab_id"].drop_nulls().unique(maintain_order=True)
        require("n_slabs", knobs.n_slabs, len(slabs), "slabs left for training after the split")
        systems = systems.filter(
            ~on_slab | pl.col("slab_id").is_in(slabs.head(knobs.n_slabs).implode())
        )
    return systems


def _k_frames(frames: pl.DataFrame, k: int, rule: FrameRule, seed: int) -> pl.DataFrame:
    trajectory = (*SYSTEM, "kind")
    if rule == "force_stratified":
        ranked = frames.select(
            length=pl.len().over(trajectory).cast(pl.Int64),
            rank=pl.col("fmax").fill_null(0).rank("ordinal").over(trajectory).cast(pl.Int64) - 1,
        )
        lengths = ranked["length"].unique().to_list()
        turns = pl.Series([turn for n in lengths for turn in spread_order(n, seed)])
        starts = pl.Series([0, *lengths[:-1]]).cum_sum()
        order = turns.gather(ranked["length"].replace_strict(lengths, starts) + ranked["rank"])
    else:
        order = frames["fid"] if rule == "first" else frame_priority(frames, seed, "k")
    within = pl.col("order").rank("ordinal").over(trajectory) <= k
    return (
        frames.with_columns(order=order)
        .filter(within | ~pl.col("kind").is_in(SEQUENTIAL_KINDS))
        .drop("order")
    )
