"""Splits that do not leak. They depend on the data and the split's own seed, never on a trial's."""

from collections.abc import Collection, Mapping
from typing import Literal, Protocol

import numpy as np
import polars as pl
from ase.data import chemical_symbols
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lab.data.slabs import LIGHT
from models.errors import InputError
from strategies.composition import CLEAN_SLAB
from strategies.draws import priority

By = Literal[
    "auto", "slab", "trajectory", "formula", "adsorbate", "material", "both", "block", "frame"
]
# Frames that agree in any of a rule's columns stay together.
TIES: dict[str, tuple[str, ...]] = {
    "slab": ("slab_id", "sid", "group"),
    "trajectory": ("sid", "group"),
    "formula": ("formula", "sid", "group"),
    "adsorbate": ("adsorbate", "sid", "group"),
    "material": ("material", "slab_id", "sid", "group"),
}
OUT_OF_DOMAIN = {
    "adsorbate": ("adsorbate",),
    "material": ("material",),
    "both": ("adsorbate", "material"),
}


class Rule(Protocol):
    @property
    def fraction(self) -> float:
        """Of the rule's units: slabs, trajectories, ... or frames."""

    @property
    def by(self) -> By: ...

    @property
    def seed(self) -> int: ...


def _units(frames: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    """For each frame, a name for the connected set of frames that it is tied to."""
    # A structure that occurs twice, as in a copied file, ties its trajectories too.
    frames = frames.with_columns(
        twin=pl.when(pl.col("geometry").is_duplicated()).then("geometry").cast(pl.String)
    )
    columns = (*columns, "twin")
    links = frames.select(columns).unique().with_row_index("link")
    edges = pl.concat(
        links.filter(pl.col(c).is_not_null()).select("link", other=pl.col("link").min().over(c))
        for c in columns
    )
    graph = coo_array((np.ones(len(edges)), tuple(edges.to_numpy().T)), shape=(len(links),) * 2)
    links = links.with_columns(component=connected_components(graph, directed=False)[1])
    links = links.with_columns(unit=pl.coalesce(columns).min().over("component"))
    return frames.join(links, on=columns, nulls_equal=True, maintain_order="left")["unit"]


def resolve_rule(frames: pl.DataFrame, by: By) -> By:
    """`auto` takes the first of slab, trajectory and block that can split the frames."""
    if by != "auto":
        return by
    on_slab = frames["slab_id"].is_not_null()
    if (
        2 * on_slab.sum() > len(frames)
        and _units(frames, TIES["slab"]).filter(on_slab).n_unique() > 1
    ):
        return "slab"
    return "trajectory" if _units(frames, TIES["trajectory"]).n_unique() > 1 else "block"


def _with_chemistry(frames: pl.DataFrame) -> pl.DataFrame:
    """A material is a slab's set of heavier elements. An unnamed adsorbate is the light ones."""
    light = rf"^({'|'.join(chemical_symbols[number] for number in LIGHT)})\d*$"
    parts, is_light = (
        pl.col("formula").str.extract_all(r"[A-Z][a-z]?\d*"),
        pl.element().str.contains(light),
    )
    on_slab = pl.when(pl.col("slab_id").is_not_null())
    return frames.with_columns(
        material=on_slab.then(
            parts.list.filter(~is_light).list.join("").str.replace_all(r"\d", "")
        ),
        adsorbate=on_slab.then(
            pl.col("adsorbate").fill_null(parts.list.filter(is_light).list.join(""))
        ),
    ).with_columns(pl.when(pl.col("kind") != CLEAN_SLAB).then("adsorbate"))


def _held(frames: pl.DataFrame, rule: Rule, by: str, name: str) -> pl.Series:
    """[frames] whether each is held out."""
    if by == "block":
        if frames.select(pl.col("fid").n_unique().over("sid").max()).item() < 2:
            raise InputError(
                f"{name}: the data is too small to split. Give more frames, or a file of their own."
            )
        # The end of each trajectory: one boundary, so few frames have a neighbour across it.
        length = pl.col("fid").n_unique().over("sid")
        count = (length * rule.fraction).round().clip(1, None).clip(None, length - 1)
        return frames.select(pl.col("fid").rank("dense").over("sid") > length - count).to_series()

    if by in OUT_OF_DOMAIN:
        frames = _with_chemistry(frames)
    units = frames["geometry"] if by == "frame" else _units(frames, TIES[by])
    # Frames outside the rule, such as gas molecules beside slabs, stay in training.
    eligible = units if by == "frame" else units.filter(frames[TIES[by][0]].is_not_null())
    names, sizes = eligible.alias("unit").value_counts().sort("unit")
    if len(names) < 2:
        raise InputError(
            f"{name}: the data has {'only one' if len(names) else 'no'} {by}. Split by another"
            " rule, or give a file."
        )
    n_held = min(max(round(rule.fraction * len(names)), 1), len(names) - 1)
    # One giant unit, held out, would leave little to train on.
    modest = sizes <= max(2 * rule.fraction, 0.5) * len(frames)
    names = names.filter(modest | (sizes <= sizes.sort()[n_held - 1]))
    return units.is_in(
        names.gather(priority(names, rule.seed, "split").arg_sort().head(n_held)).implode()
    )


def split(
    frames: pl.DataFrame, rules: Mapping[str, Rule]
) -> tuple[pl.DataFrame, dict[str, tuple[pl.DataFrame, str]]]:
    """What is left, and each named set with the rule that made it.

    Out-of-domain sets are drawn together, so that each is new in just the way that it names. The
    others are drawn in turn from the rest.
    """
    drawn = {
        name: {way: _held(frames, rule, way, name) for way in OUT_OF_DOMAIN[rule.by]}
        for name, rule in rules.items()
        if rule.by in OUT_OF_DOMAIN
    }
    is_new = {
        way: pl.any_horizontal(
            pl.lit(False), *(masks[way] for masks in drawn.values() if way in masks)
        )
        for way in OUT_OF_DOMAIN["both"]
    }
    sets = {
        name: (
            frames.filter(
                pl.lit(masks[way]) if way in masks else ~new for way, new in is_new.items()
            ),
            str(rules[name].by),
        )
        for name, masks in drawn.items()
    }
    frames = frames.filter(~new for new in is_new.values())
    for name, rule in rules.items():
        if name not in sets:
            by = resolve_rule(frames, rule.by)
            held = _held(frames, rule, by, name)
            if rule.by == "auto" and set(frames["fidelity"]) - set(
                frames["fidelity"].filter(~held)
            ):
                by, held = (
                    "block",
                    _held(frames, rule, "block", name),
                )  # or a fidelity is never learned
            sets[name], frames = (frames.filter(held), by), frames.filter(~held)
        if sets[name][0].is_empty():
            raise InputError(
                f"{name}: the split holds no frame. Raise its fraction, or change its seed."
            )
    return frames, sets


def without_held_out(
    replay: pl.DataFrame, pool: pl.DataFrame, held: pl.DataFrame, rules: Collection[str]
) -> pl.DataFrame:
    """Drops the replay frames that show what is held out, in the sense of each rule used."""
    ways = {way for rule in rules for way in OUT_OF_DOMAIN.get(rule, (rule,))}
    candidates = replay
    if ways & set(OUT_OF_DOMAIN):
        candidates, pool, held = map(_with_chemistry, (replay, pool, held))
    leaks = pl.col("geometry").is_in(held["geometry"].implode())
    for column in {*TIES["slab"], *(TIES[way][0] for way in ways & set(TIES))}:
        only_held = held.select(column).unique().join(pool.select(column), on=column, how="anti")
        leaks |= pl.col(column).is_in(only_held[column].drop_nulls().implode()).fill_null(False)
    if "block" in ways:
        sids, starts = held.group_by("sid").agg(pl.col("fid").min())
        leaks |= (
            pl.col("fid") >= pl.col("sid").replace_strict(sids, starts, default=None)
        ).fill_null(False)
    return replay.filter(candidates.select(~leaks).to_series())
