"""ASE's databases, with the metadata that `ase.io.read` leaves behind."""

from collections.abc import Iterator
from pathlib import Path

import ase.db
import lmdb
import numpy as np
from ase import Atoms

from models.errors import InputError

ARRAYS = "arrays"  # the entry of a row's data in which `lab export` keeps other values per atom


def _require_whole(path: Path) -> None:
    """LMDB maps the file into memory, so reading past its end would kill the process."""
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment:
        needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    if path.stat().st_size < needed:
        raise InputError("the file is cut off. Copy it again")


def read(path: Path) -> Iterator[Atoms]:
    options = {}
    if path.suffix == ".aselmdb":
        _require_whole(path)
        options["readonly"] = True
    with ase.db.connect(path, use_lock_file=False, serial=True, **options) as database:
        for row in database.select():
            atoms = row.toatoms()
            atoms.info.update({**row.key_value_pairs, **row.data})
            for name, values in atoms.info.pop(ARRAYS, {}).items():
                atoms.set_array(name, np.asarray(values))
            yield atoms
