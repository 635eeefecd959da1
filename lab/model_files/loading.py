"""Whatever users may give as a model."""

from pathlib import Path

from lab.files import PathLike, digest, file_digest
from lab.model_files.foundation import FOUNDATION_MODELS, downloaded
from lab.model_files.mace_import import read_mace_torch
from lab.model_files.native import DESCRIPTION, WEIGHTS, read_model
from lab.objects import fetch, located
from models.errors import InputError
from models.learned import LearnedPotential

Model = PathLike | LearnedPotential


def find_model(path: Path) -> Path | None:
    """The model's own folder or file, if `path` is or holds one."""
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    return path if path.suffix == ".model" and path.is_file() else None


def locate_model(model: PathLike) -> Path:
    path = located(model)
    if not fetch(path / "model").is_dir():  # of a run, no more than that is needed
        fetch(path)
    if found := find_model(path):
        return found
    if path.is_file():
        return path
    if str(model) in FOUNDATION_MODELS:
        return downloaded(str(model))
    if (path / "trials").is_dir():
        raise InputError(
            f"{model} has no single model. Give one of the `path` column of its results."
        )
    raise InputError(
        f"{model} is not a model. Give a run folder, its model/, a mace-torch .model file, "
        f"or one of: {', '.join(FOUNDATION_MODELS)}."
    )


def model_digest(path: Path) -> str:
    files = [path / DESCRIPTION, path / WEIGHTS] if path.is_dir() else [path]
    return digest([file_digest(file) for file in files])


def load_model(model: Model) -> LearnedPotential:
    """A run folder, its `model/`, a mace-torch `.model` file or a foundation model's name.

    No code from the file is run.
    """
    if isinstance(model, LearnedPotential):
        return model
    path = locate_model(model)
    return read_model(path) if path.is_dir() else read_mace_torch(path)
