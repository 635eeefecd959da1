"""Reads a pickled torch module as plain data.

torch's restricted unpickler does the reading. Every class or function that the file names is
replaced by a stand-in that only keeps what it is given, so nothing in the file can run.
"""

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from models.errors import InputError

# What mace-torch's models are made of. Anything else marks a file as foreign, or hostile.
PACKAGES = (
    "mace.",
    "e3nn.",
    "torch.nn.",
    "torch.fx.",
    "torch.jit.",
    "torch._C.",
    "numpy.",
    "opt_einsum_fx.",
)
OTHERS = (
    "builtins.slice",
    "builtins.getattr",
    "builtins.list",
    "builtins.dict",
    "torch.tanh",
    "torch.abs",
)


class Inert:
    """An object of the class `path`, or the result of calling that function."""

    path = ""

    def __new__(cls, *arguments: Any) -> "Inert":
        self = super().__new__(cls)
        self.__dict__["arguments"] = arguments
        return self

    def __setstate__(self, state: Any) -> None:
        self.__dict__["state"] = state

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__.get("state")
        if isinstance(state, dict):
            for table in (
                state,
                *(state.get(part, {}) for part in ("_modules", "_parameters", "_buffers")),
            ):
                if name in table:
                    return table[name]
        raise AttributeError(f"{self.path} has no {name}")

    @property
    def kind(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def children(self) -> list[Any]:
        return list(self._modules.values())

    def tensors(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        """As `state_dict` names them."""
        for part in ("_parameters", "_buffers"):
            for name, value in getattr(self, part, {}).items():
                if isinstance(value, Tensor):
                    yield prefix + name, value.detach()
        for name, child in getattr(self, "_modules", {}).items():
            if isinstance(child, Inert):
                yield from child.tensors(f"{prefix}{name}.")


def read_inert(path: Path) -> Any:
    refusal = f"{path} is not a mace-torch model, and nothing in it was run"
    if not zipfile.is_zipfile(path):
        raise InputError(f"{refusal}: it is not a whole torch archive.")
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except (ValueError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{refusal}: {str(error).splitlines()[0]}") from error
    if foreign := sorted(
        name for name in names if not name.startswith(PACKAGES) and name not in OTHERS
    ):
        raise InputError(f"{refusal}: it refers to {', '.join(foreign)}.")
    stand_ins = [(type("Inert", (Inert,), {"path": name}), name) for name in names]
    try:
        with torch.serialization.safe_globals(list(stand_ins)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{refusal}: it is damaged, or holds more than weights.") from error
