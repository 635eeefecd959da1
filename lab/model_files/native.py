"""Our format: a folder with `model.json` and `weights.safetensors`. It names no Python module."""

import tempfile
import weakref
from dataclasses import asdict, fields
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from lab.files import atomic, read_record, write_record
from models.architectures import ARCHITECTURES
from models.condition import Condition
from models.domain import Domain
from models.errors import InputError
from models.learned import Blueprint, LearnedPotential

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"


def save_model(model: LearnedPotential, folder: Path) -> None:
    blueprint, domain = model.blueprint, model.domain
    record = {field.name: getattr(blueprint, field.name) for field in fields(blueprint)}
    record["shape"] = asdict(blueprint.shape)
    record["domain"] = {
        "elements": domain.elements,
        "default_fidelity": domain.default_fidelity,
        "any_fidelity": domain.any_fidelity,
        "seen": [{**c._asdict(), "elements": sorted(seen)} for c, seen in domain.seen.items()],
    }
    with atomic(folder) as partial:
        write_record(partial / DESCRIPTION, record)
        weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
        (partial / WEIGHTS).write_bytes(save(weights))


def temporary_copy(model: LearnedPotential) -> Path:
    """For workers, which load from a path. It lasts as long as the model does."""
    scratch = tempfile.TemporaryDirectory(prefix="mlip-lab-")
    weakref.finalize(model, scratch.cleanup)
    save_model(model, folder := Path(scratch.name, "model"))
    return folder


def read_model(folder: Path) -> LearnedPotential:
    record = read_record(folder / DESCRIPTION)
    try:
        shape_class = ARCHITECTURES[record["architecture"]].shape
        shape = TypeAdapter(shape_class).validate_python(record["shape"])
        domain = record["domain"] | {"elements": tuple(record["domain"]["elements"])}
        domain["seen"] = {
            Condition(*(row[f] for f in Condition._fields)): frozenset(row["elements"])
            for row in domain["seen"]
        }
        record.update(shape=shape, domain=Domain(**domain))
        model = LearnedPotential(Blueprint(**record))
        model.load_state_dict(load_file(folder / WEIGHTS))
    except (KeyError, TypeError, ValueError, RuntimeError, OSError, SafetensorError) as error:
        raise InputError(f"{folder} is not a whole model ({error!r}). Copy it again.") from error
    return model.eval()
