"""Ways to group frames, so that an average does not hide where a model fails."""

from collections.abc import Callable, Collection
from itertools import pairwise

import polars as pl
from ase.data import atomic_numbers

from lab.data.catalogue import SCHEMA
from lab.data.dataset import Library
from lab.data.slabs import may_be_adsorbate, tagged_adsorbate
from models.errors import InputError
from strategies.composition import SYSTEM
from strategies.formulas import has_other_elements

METALLOIDS = {atomic_numbers[symbol] for symbol in ["B", "Si", "Ge", "As", "Sb", "Te"]}
NON_METALS = {
    atomic_numbers[symbol]
    for symbol in [
        "H",
        "He",
        "C",
        "N",
        "O",
        "F",
        "Ne",
        "P",
        "S",
        "Cl",
        "Ar",
        "Se",
        "Br",
        "Kr",
        "I",
        "Xe",
    ]
}
PERCENTILES = (25, 50, 75, 90, 99)  # of each frame's largest force

Slicer = Callable[[pl.DataFrame, Library, Collection[int]], pl.Series]


def material_class(elements: set[int]) -> str:
    """AQCat25's classes, by what a material holds besides metals.

    Without any metal it is organic.
    """
    if elements <= NON_METALS:
        return "organic"
    classes = {(True, True): "both", (True, False): "metalloid", (False, True): "non-metal"}
    return classes.get((bool(elements & METALLOIDS), bool(elements & NON_METALS)), "metal")


def _material(frames: pl.DataFrame, library: Library, known: Collection[int]) -> pl.Series:
    """A slab is classed by its own atoms, not its adsorbate's."""
    first = frames.select(pl.col("frame_id").first().over(SYSTEM), "slab_id")
    classes = {}
    for frame_id, slab in first.unique().rows():
        frame = library.read(frame_id)
        own = set(frame.numbers.tolist())
        if slab is not None:
            tagged = tagged_adsorbate(frame)
            adsorbate = may_be_adsorbate(frame) & frame.free if tagged is None else tagged
            own = set(frame.numbers[~adsorbate].tolist())
        classes[frame_id] = material_class(own)
    return first["frame_id"].replace_strict(classes)


def _new_elements(frames: pl.DataFrame, library: Library, known: Collection[int]) -> pl.Series:
    return has_other_elements(frames["formula"], known)


def _force_percentile(frames: pl.DataFrame, library: Library, known: Collection[int]) -> pl.Series:
    edges = (0, *PERCENTILES, 100)
    names = pl.Series([f"{low:02}-{high}" for low, high in pairwise(edges)])
    percent = 100 * (pl.col("fmax").rank("ordinal") - 0.5) / pl.col("fmax").count()
    bins = pl.sum_horizontal([percent > edge for edge in PERCENTILES], ignore_nulls=False)
    return names.gather(frames.select(bins).to_series())


SLICERS: dict[str, Slicer] = {
    "material": _material,
    "new_elements": _new_elements,
    "force_percentile": _force_percentile,
}


def slice_values(
    name: str, frames: pl.DataFrame, library: Library, known: Collection[int]
) -> pl.Series:
    """`known`: the elements that do not count as new. Any key of the frames' info serves too."""
    if name in SLICERS:
        return SLICERS[name](frames, library, known)
    if name in SCHEMA:
        return frames[name]
    values = [library.read(frame_id).info.get(name) for frame_id in frames["frame_id"]]
    if all(value is None for value in values):
        raise InputError(
            f"No frame has '{name}'. Slice by a key of their info, or by:"
            f" {', '.join([*SLICERS, *SCHEMA])}."
        )
    return pl.Series([None if value is None else str(value) for value in values])
