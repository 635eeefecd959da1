"""`lab export`: data to a file that other tools read, or a model to mace-torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from lab import files
from lab.data.dataset import Data, as_list
from lab.data.sources import ReadOptions, find, read_frames
from lab.data.writers import write_frames
from lab.files import PathLike
from models.condition import Condition
from models.errors import InputError

if TYPE_CHECKING:
    from lab.model_files.loading import Model


def export(
    source: "Data | Model",
    destination: PathLike,
    *,
    fidelity: str | None = None,
    is_spin_off: bool | None = None,
    charge: int = 0,
    spin: int | None = None,
    rejected: bool = False,
) -> Path:
    """The destination's suffix decides: `.extxyz` or `.aselmdb` for data, `.model` for a model.

    A model is written for one condition: the one named, or else its default. Frames whose label was
    rejected are left out, unless `rejected`.
    """
    path = files.destination(destination)
    asked = Condition(fidelity, is_spin_off, charge, spin)
    if path.is_dir():
        raise InputError(f"{destination} is a folder. Give a file's name.")
    if path.suffix == ".model":
        from lab.model_files.loading import load_model  # data is exported without torch
        from lab.model_files.mace_export import write_mace_torch

        write_mace_torch(load_model(source), path, asked)  # type: ignore[arg-type]
        return path
    if asked != Condition():
        raise InputError(
            "A fidelity, charge or spin can be chosen only when a model is exported, to NAME.model."
        )
    found = find(as_list(source))  # type: ignore[arg-type]
    if any(item.path.resolve() == path.resolve() for item in found):
        raise InputError(f"{destination} is one of the sources. Give another name.")
    frames = read_frames(found, ReadOptions())
    write_frames((f for f in frames if rejected or f.results or "rejected_for" not in f.info), path)
    return path
