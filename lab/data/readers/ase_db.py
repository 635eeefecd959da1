"""ASE's databases, with the metadata that `ase.io.read` leaves behind."""

from collections.abc import Iterator
from pathlib import Path

import ase.db
import numpy as np
from ase import Atoms

ARRAYS = "arrays"  # the entry of a row's data in which `lab export` keeps other values per atom


def read(path: Path) -> Iterator[Atoms]:
    options = {"readonly": True} if path.suffix == ".aselmdb" else {}
    with ase.db.connect(path, use_lock_file=False, serial=True, **options) as database:
        for row in database.select():
            atoms = row.toatoms()
            atoms.info.update({**row.key_value_pairs, **row.data})
            for name, values in atoms.info.pop(ARRAYS, {}).items():
                atoms.set_array(name, np.asarray(values))
            yield atoms
