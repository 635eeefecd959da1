"""Readers by format. Each yields `Atoms` in eV and Å; ASE reads every format not listed."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import ase.io
from ase import Atoms
from ase.io.formats import filetype, get_compression, open_with_compression

from lab.data.readers import ase_db, extxyz, rmd17

READERS: dict[str, Callable[[Path], Iterator[Atoms]]] = {
    "extxyz": extxyz.read,
    "xyz": extxyz.read,
    "npz": rmd17.read,
    "db": ase_db.read,
    "json": ase_db.read,
}
# A file of one of these formats holds the steps of one calculation.
ONE_RUN = frozenset(
    {"traj", "vasp-out", "vasp-xml", "espresso-out", "gpaw-out", "orca-output", "aims-output"}
)
# What a folder is searched for, besides databases and the two above.
LABELLED = frozenset(READERS) | ONE_RUN | {"castep-castep", "castep-geom", "gaussian-out"}
GEOMETRIES = frozenset({"vasp", "cif", "proteindatabank", "sdf", "mol", "aims"})


def format_of(path: Path) -> str:
    name = Path(get_compression(path.name)[0])
    by_suffix = {".npz": "npz", ".xyz": "extxyz", ".extxyz": "extxyz", ".aselmdb": "db"}
    return by_suffix.get(name.suffix.lower()) or str(filetype(str(path)))


def read_atoms(path: Path, format_name: str) -> Iterator[Atoms]:
    plain_name, compression = get_compression(path.name)
    if compression and format_name in ("npz", "db", "json", "traj"):
        # Their readers open the file by name. Others may need its neighbours, as OUTCAR's does.
        with tempfile.TemporaryDirectory() as folder:
            plain = Path(folder, plain_name)
            with open_with_compression(str(path), "rb") as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
            yield from read_atoms(plain, format_name)
    elif format_name in READERS:
        yield from READERS[format_name](path)
    else:
        yield from ase.io.iread(
            path, format=format_name, parallel=False, do_not_split_by_at_sign=True
        )
