"""The catalogue: a row for each frame, with all that splits, compositions and bills need."""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from lab.data.frame import Frame
from lab.data.metadata import TEXT_KEYS, Metadata
from lab.data.slabs import hill_formula, is_bare
from models.condition import UNNAMED_FIDELITY
from strategies.composition import CLEAN_SLAB, SYSTEM

SCHEMA: dict[str, Any] = {
    "frame_id": pl.Int64,
    **dict.fromkeys(TEXT_KEYS, pl.String),
    "fid": pl.Int64,
    "is_spin_off": pl.Boolean,
    "charge": pl.Int16,
    "spin": pl.Int16,
    "formula": pl.String,
    "n_atoms": pl.Int32,
    "n_free": pl.Int32,
    "energy": pl.Float64,  # eV
    "adsorption_energy": pl.Float64,
    "fmax": pl.Float64,  # eV/Å over free atoms; null without forces
    "force_rms": pl.Float64,  # of the free atoms' components
    "has_stress": pl.Boolean,
    "core_seconds": pl.Float64,
    "is_standalone": pl.Boolean,
    "is_bare": pl.Boolean,
    "geometry": pl.UInt64,  # equal for equal structures, whatever their labels
    "content": pl.UInt64,  # equal for equal records
}
NO_ADSORBATE = ("", "*", "none", "clean", "bare", "slab")
ISOLATED_ATOM = "isolated_atom"
IS_LABELLED = pl.col("energy").is_not_null() | pl.col("fmax").is_not_null()
IS_REJECTED = pl.col("rejected_for").is_not_null() & ~IS_LABELLED  # but paid for


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


@lru_cache(maxsize=1024)
def _formula(numbers: bytes) -> str:
    return hill_formula(np.frombuffer(numbers, np.uint8))


def _is_isolated_atom(frame: Frame) -> bool:
    """mace-torch's users keep these in the training file, often in a periodic box."""
    named = str(frame.info.get("config_type")).lower().replace("_", "") == "isolatedatom"
    return len(frame.numbers) == 1 and (named or not frame.pbc.any())


def describe(frame: Frame, record: bytes) -> dict[str, Any]:
    """A frame's row, less its id. `record` is the encoded frame."""
    given, free = Metadata.of(frame.info), frame.free
    condition = given.condition(frame.numbers)
    may_be_bare = given.slab_id and (given.adsorbate or "").lower() in NO_ADSORBATE
    norms = np.linalg.norm(frame.forces[free], axis=1) if frame.forces is not None else np.empty(0)
    coordinates = np.concatenate([frame.positions, frame.cell[frame.pbc]])
    # The odd offset keeps numbers that were written with few decimals away from rounding edges.
    rounded = np.floor(coordinates * 1e3 + 0.31415926535).astype(np.int64)
    return {
        **given.model_dump(exclude={"is_low_fi"}),
        **condition._asdict(),
        "fidelity": condition.fidelity or UNNAMED_FIDELITY,
        "kind": ISOLATED_ATOM if _is_isolated_atom(frame) else given.kind,
        "formula": _formula(frame.numbers.tobytes()),
        "n_atoms": len(free),
        "n_free": int(free.sum()),
        "energy": frame.energy,
        "fmax": float(norms.max()) if len(norms) else None,
        "force_rms": float(np.sqrt(np.mean(norms**2) / 3)) if len(norms) else None,
        "has_stress": "stress" in frame.results and bool(frame.pbc.all()),
        "is_bare": bool(may_be_bare) and is_bare(frame),
        "geometry": _hash(frame.numbers.tobytes() + rounded.tobytes()),
        "content": _hash(record),
    }


def with_kinds(catalogue: pl.DataFrame) -> pl.DataFrame:
    """Fills `kind` where the data gave none.

    A bare slab is a clean reference only beside the same slab with an adsorbate. A trajectory that
    ends at its lowest energies is a relaxation.
    """
    if not catalogue["kind"].null_count():
        return catalogue
    energy = pl.col("energy")
    low, high = energy.min(), energy.max()
    ends_low = (energy.sort_by("fid").last() <= low + 0.05 * (high - low)).over(SYSTEM)
    derived = (
        pl.when(pl.col("is_bare") & ~pl.col("is_bare").all().over("slab_id"))
        .then(pl.lit(CLEAN_SLAB))
        .when(pl.len().over(SYSTEM) == 1)
        .then(pl.lit("single"))
        .when(ends_low & ~pl.col("is_standalone").any().over(SYSTEM))
        .then(pl.lit("relaxation"))
        .otherwise(pl.lit("md"))
    )
    return catalogue.with_columns(pl.col("kind").fill_null(derived))
