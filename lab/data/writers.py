"""Frames to extxyz or aselmdb, with every digit."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path

import ase.db
import msgspec
import numpy as np
from ase.io.extxyz import output_column_format, save_calc_results
from ase.io.formats import get_compression, open_with_compression
from ase.stress import voigt_6_to_full_3x3_stress

from lab.data.frame import Frame
from lab.data.readers.ase_db import ARRAYS
from lab.files import atomic
from models.errors import InputError

DATABASE_COLUMNS = ("tags", "masses", "momenta", "initial_magmoms", "initial_charges")


def _write_extxyz(frames: Iterable[Frame], path: Path) -> None:
    """ASE's header, with rows of our own: ASE rounds them to eight decimals."""
    with io.TextIOWrapper(open_with_compression(str(path), "wb"), encoding="utf-8") as file:
        for frame in frames:
            atoms = frame.to_atoms()
            save_calc_results(atoms, calc_prefix="", force=True)
            for key, value in frame.info.items():
                if isinstance(value, dict):  # ASE would skip one that holds an array
                    atoms.info[key] = msgspec.to_builtins(value, enc_hook=np.ndarray.tolist)
            if "stress" in frame.results:
                atoms.info["stress"] = voigt_6_to_full_3x3_stress(frame.results["stress"])
            columns = {"symbols": np.array(list(atoms.symbols)), **atoms.arrays}
            del columns["numbers"]
            if (pinned := frame.pinned).any():
                columns["move_mask"] = ~pinned if (pinned.any(1) & frame.free).any() else frame.free
            header = output_column_format(atoms, list(columns), columns)[0]
            cells = [np.where(c, "T", "F") if c.dtype == bool else c for c in columns.values()]
            rows = zip(*(c.reshape(len(atoms), -1).tolist() for c in cells), strict=True)
            lines = (" ".join(str(value) for part in row for value in part) for row in rows)
            file.write("\n".join([str(len(atoms)), header.replace("\n", " "), *lines, ""]))


def _write_aselmdb(frames: Iterable[Frame], path: Path) -> None:
    with ase.db.connect(path, use_lock_file=False) as database:
        for frame in frames:
            others = {k: v for k, v in frame.arrays.items() if k not in DATABASE_COLUMNS}
            database.write(frame.to_atoms(), data=frame.info | ({ARRAYS: others} if others else {}))
    Path(f"{path}-lock").unlink(missing_ok=True)


def writer_for(path: Path) -> Callable[[Iterable[Frame], Path], None]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    if path.suffix == ".aselmdb":
        return _write_aselmdb
    if Path(get_compression(path.name)[0]).suffix in (".extxyz", ".xyz"):
        return _write_extxyz
    raise InputError(f"{path}: data is written as .extxyz (also .gz, .bz2, .xz) or .aselmdb.")


def write_frames(frames: Iterable[Frame], path: Path) -> None:
    writer = writer_for(path)
    with atomic(path) as partial:
        writer(frames, partial)
