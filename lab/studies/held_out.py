"""Draws a study's validation and test sets, and says what overlaps."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from lab.config.recipe import Split
from lab.data.splits import split, without_held_out
from models.errors import InputError
from strategies.composition import without_clean_slabs


class Division(NamedTuple):
    pool: pl.DataFrame
    replay: pl.DataFrame
    sets: dict[str, pl.DataFrame]  # "val" first
    notes: list[str]


def divide(parts: Mapping[str, pl.DataFrame], rules: Mapping[str, Split]) -> Division:
    """`parts` has "train", "replay" and the sets given as files; `rules` has the other sets."""
    sets = dict(parts)
    left = {source: sets.pop(source) for source in ("train", "replay")}
    notes, ways = [], set()
    for source in left:
        own = {name: rule for name, rule in rules.items() if rule.source == source}
        if own and left[source].is_empty():
            raise InputError(
                f"data: '{min(own)}' is split from the replay data, but there is none. Set"
                " data.replay."
            )
        # Validation comes last and alone, so it never shares a frame with a test set.
        for stage in (False, True):
            left[source], drawn = split(
                left[source], {n: r for n, r in own.items() if (n == "val") == stage}
            )
            for name, (frames, by) in drawn.items():
                sets[name] = without_clean_slabs(frames)
                ways.add(by)
                notes += _describe(name, frames, source, by, left["train"])

    replay = without_held_out(
        without_clean_slabs(left["replay"]), left["train"], pl.concat(sets.values()), ways
    )
    if len(left["train"]):
        notes.insert(0, f"Training pool: {_size(left['train'])}.")
    if len(parts["replay"]):
        notes.append(
            f"Replay pool: {_size(replay)}; {len(parts['replay']) - len(replay)} more are held out"
            " or clean slabs."
        )
    return Division(left["train"], replay, {"val": sets.pop("val"), **sets}, notes)


def count_shared(frames: pl.DataFrame, others: pl.DataFrame) -> int:
    """How many of `frames` show a structure that `others` has too."""
    return len(frames.join(others, on="geometry", how="semi"))


def leaks(division: Division) -> list[str]:
    found = []
    for name, frames in division.sets.items():
        others = {"training": division.pool, "validation": division.sets["val"]}
        for role, other in others.items():
            if other is not frames and (count := count_shared(frames, other)):
                found.append(
                    f"{count} of the {len(frames)} frames of {name} are in the {role} data too, so"
                    " its errors will look too low."
                )
    return found


def _describe(
    name: str, frames: pl.DataFrame, source: str, by: str, pool: pl.DataFrame
) -> list[str]:
    groups = ", ".join(frames["group"].drop_nulls().unique().sort().head(5))
    rule = f"{by} (group {groups})" if groups else by
    notes = [
        f"{name}: {_size(without_clean_slabs(frames))}, held out of the {source} data by {rule}."
    ]
    if source == "replay" and (
        shared := set(frames["slab_id"].drop_nulls()) & set(pool["slab_id"])
    ):
        notes.append(
            f"{len(shared)} slabs of {name} are in the training pool too, with other labels."
        )
    return notes


def _size(frames: pl.DataFrame) -> str:
    counts = {
        "trajectories": frames["sid"].n_unique(),
        "slabs": frames["slab_id"].drop_nulls().n_unique(),
    }
    return ", ".join(
        [f"{len(frames)} frames", *(f"{n} {name}" for name, n in counts.items() if n > 1)]
    )
