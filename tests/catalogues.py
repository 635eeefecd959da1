"""Catalogues without frames behind them."""

import numpy as np
import polars as pl

from lab.data.catalogue import SCHEMA

ADSORBATES = ("H", "O", "N")
METALS = ("Ag", "Au", "Cu", "Ni", "Pd", "Pt")


def catalogue(n_slabs=12, length=10, rattled=0, first_id=0, **columns):
    """Three relaxations on each slab, and `rattled` frames more.

    Every frame costs one core-hour.
    """
    rows = []
    for slab in range(n_slabs):
        runs = [(adsorbate, "relaxation", length) for adsorbate in ADSORBATES] + [
            ("H", "rattled", rattled)
        ]
        for adsorbate, kind, count in runs:
            ids = {
                "sid": f"s{slab}{adsorbate}{kind}",
                "slab_id": f"slab{slab}",
                "adsorbate": adsorbate,
                "kind": kind,
            }
            rows += [
                {**ids, "fid": fid, "formula": f"{METALS[slab % 6]}8{adsorbate}"}
                for fid in range(count)
            ]
    random = np.random.default_rng(first_id)
    for index, row in enumerate(rows, first_id):
        row |= {
            "frame_id": index,
            "geometry": int(random.integers(1 << 62)),
            "fmax": random.random(),
            "n_atoms": 9,
        }
        row |= {"fidelity": "high", "core_seconds": 3600.0, "is_standalone": False, **columns}
    return pl.DataFrame(rows, schema=SCHEMA).with_columns(core_hours=pl.col("core_seconds") / 3600)


def ids(frames):
    return set(frames["frame_id"])
