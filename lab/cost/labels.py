"""What labels cost: measured where the data says, else by a law in the number of atoms."""

from typing import NamedTuple

import numpy as np
import polars as pl

from lab.config.cost import CostSettings
from lab.data.catalogue import IS_REJECTED
from strategies.composition import CLEAN_SLAB, SEQUENTIAL_KINDS, SYSTEM

EXPONENTS = 1.0, 3.0  # what DFT codes span; a fit outside them is noise
LEAST_SIZE_RATIO = 1.5  # between the largest and smallest measured frame, to fit an exponent


class SizeLaw(NamedTuple):
    seconds: float
    exponent: float
    is_measured: bool

    @property
    def core_hours(self) -> pl.Expr:
        return self.seconds / 3600 * pl.col("n_atoms").cast(pl.Float64) ** self.exponent


def size_law(frames: pl.DataFrame, settings: CostSettings) -> SizeLaw:
    """Fitted to the frames whose cost was measured, if there are any."""
    measured = frames.filter(pl.col("core_seconds") > 0, ~IS_REJECTED)
    if measured.is_empty():
        return SizeLaw(settings.label_seconds, settings.label_exponent, False)
    sizes, seconds = (
        measured["n_atoms"].to_numpy().astype(float),
        measured["core_seconds"].to_numpy(),
    )
    exponent = settings.label_exponent
    if sizes.max() >= LEAST_SIZE_RATIO * sizes.min():
        exponent = float(np.clip(np.polyfit(np.log(sizes), np.log(seconds), 1)[0], *EXPONENTS))
    return SizeLaw(float(seconds.sum() / (sizes**exponent).sum()), exponent, True)


def priced(frames: pl.DataFrame, settings: CostSettings) -> tuple[pl.DataFrame, str]:
    """Adds `core_hours` to each frame, and says in words where they came from."""
    estimate, notes = pl.lit(None, pl.Float64), []
    for (fidelity,), rows in sorted(frames.group_by("fidelity"), key=lambda group: group[0]):
        if missing := rows["core_seconds"].null_count():
            law = size_law(rows, settings)
            estimate = pl.when(fidelity=fidelity).then(law.core_hours).otherwise(estimate)
            origin = (
                "fitted to the measured frames" if law.is_measured else "as nothing was measured"
            )
            notes.append(
                f"estimated for {missing} frames of fidelity {fidelity} as {law.seconds:.3g}"
                f" core-seconds x atoms^{law.exponent:.2g}, {origin}"
            )
    if (known := frames["core_seconds"].count()) or not notes:
        notes.insert(0, f"measured for {known} frames")
    hours = (pl.col("core_seconds") / 3600).fill_null(estimate)
    return frames.with_columns(core_hours=hours), f"Label costs are {'; '.join(notes)}."


def with_rejections_shared(frames: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The usable frames, each fidelity's bearing the cost of its rejected ones in proportion.

    Which calculation will fail is not known beforehand, so any composition pays its share.
    """
    hours, among = pl.col("core_hours"), ("fidelity", "part")
    markup = (hours.sum() / hours.filter(~IS_REJECTED).sum()).over(among).fill_nan(1)
    lost = frames.filter(IS_REJECTED)["core_hours"]
    if lost.is_empty():
        return frames, []
    note = f"{len(lost)} rejected labels cost {lost.sum():.3g} core-hours, which the others bear."
    return frames.with_columns(hours * markup).filter(~IS_REJECTED), [note]


def paid_frames(pool: pl.DataFrame, chosen: pl.DataFrame) -> pl.DataFrame:
    """The chosen frames, and those that had to be computed on the way to them."""
    trajectory = (*SYSTEM, "kind")
    starts_anew = pl.col("is_standalone") | ~pl.col("kind").is_in(SEQUENTIAL_KINDS)
    wanted = pl.col("frame_id").is_in(chosen["frame_id"].implode())
    return (
        pool.join(chosen.select(trajectory).unique(), on=trajectory, how="semi")
        .sort("fid", "frame_id")
        .with_columns(stretch=starts_anew.cum_sum().over(trajectory))
        .filter(wanted.cum_sum(reverse=True).over(*trajectory, "stretch") > 0)
        .drop("stretch")
    )


def label_core_hours(pool: pl.DataFrame, chosen: pl.DataFrame, clean_slabs: bool) -> float:
    """With `clean_slabs`, each slab's own relaxation is paid once, for adsorption energies.

    Where the pool lacks that relaxation, it counts as an average trajectory on the slab.
    """
    paid = paid_frames(pool, chosen)
    if not clean_slabs:
        return float(paid["core_hours"].sum())
    on_slabs = pool.filter(pl.col("slab_id").is_in(chosen["slab_id"].drop_nulls().implode()))
    clean = on_slabs.filter(pl.col("kind") == CLEAN_SLAB)
    relaxed = pl.col("kind") == "relaxation"
    stand_ins = (
        on_slabs.join(clean, on="slab_id", how="anti")
        .filter(relaxed | ~relaxed.any().over("slab_id"))
        .group_by("slab_id")
        .agg(pl.col("core_hours").sum() / pl.struct(SYSTEM).n_unique())
    )
    listed = pl.concat([paid, clean]).unique("frame_id", maintain_order=True)
    return float(listed["core_hours"].sum()) + float(stand_ins["core_hours"].sort().sum())
