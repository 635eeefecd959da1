"""mace-torch itself, as a network: it runs the variants that our own MACE does not cover."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.batch import Batch
from models.errors import InputError
from models.network import AtomInputs, Network, ParameterRole

UNSAFE_SWITCH = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


@dataclass(frozen=True)
class MaceTorchShape:
    """The arguments of mace-torch's ScaleShiftMACE, with names in place of classes."""

    arguments: dict[str, Any]

    @property
    def cutoff(self) -> float:
        return float(self.arguments["r_max"])

    @property
    def layers(self) -> int:
        return int(self.arguments["num_interactions"])


@contextlib.contextmanager
def _contained(dtype: torch.dtype) -> Iterator[None]:
    """mace-torch prints, builds in the default dtype, and on import lets torch.load run pickles."""
    switched, default = UNSAFE_SWITCH in os.environ, torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_default_dtype(default)
        if not switched:
            os.environ.pop(UNSAFE_SWITCH, None)


def build_mace_torch(
    shape: MaceTorchShape, elements: Sequence[int], n_heads: int, dtype: torch.dtype
) -> Any:
    """With a scale of one and no references."""
    with _contained(dtype):
        try:
            from mace import modules  # before e3nn, which cannot load its own constants otherwise
        except ImportError as error:
            raise InputError(
                "This needs mace-torch. Install it with `pip install mace-torch`."
            ) from error
        from e3nn.o3 import Irreps

        arguments = dict(shape.arguments)
        for key in ("interaction_cls", "interaction_cls_first"):
            arguments[key] = modules.interaction_classes[arguments[key]]
        for key in ("hidden_irreps", "MLP_irreps", "edge_irreps"):
            arguments[key] = arguments.get(key) and Irreps(arguments[key])
        if "readout_cls" in arguments:
            arguments["readout_cls"] = modules.readout_classes[arguments["readout_cls"]]
        constructor: Any = modules.ScaleShiftMACE  # its annotations omit the lists that heads need
        return constructor(
            **{**arguments, "gate": modules.gate_dict[arguments["gate"]]},
            num_elements=len(elements),
            atomic_numbers=list(elements),
            atomic_energies=np.zeros((n_heads, len(elements))),
            atomic_inter_scale=[1.0] * n_heads,
            atomic_inter_shift=[0.0] * n_heads,
            heads=[f"head{index}" for index in range(n_heads)] if n_heads > 1 else ["Default"],
        )


def mace_torch_input(
    batch: Batch, species: Tensor, head: Tensor, n_elements: int, dtype: torch.dtype
) -> dict[str, Tensor]:
    """All atoms sit at the origin, and each edge's shift is its whole vector."""
    n_structures = len(batch.conditions)
    return {
        "positions": batch.vectors.new_zeros(len(species), 3, dtype=dtype),
        "shifts": torch.cat([batch.vectors, -batch.vectors]).to(dtype),
        "edge_index": torch.cat([batch.pairs, batch.pairs.flip(1)]).T,
        "node_attrs": nn.functional.one_hot(species, n_elements).to(dtype),
        "cell": batch.vectors.new_zeros(3 * n_structures, 3, dtype=dtype),
        "batch": batch.structure,
        "ptr": torch.searchsorted(batch.structure, torch.arange(n_structures + 1).to(species)),
        "head": head.new_zeros(n_structures).scatter(0, batch.structure, head),
    }


class MaceTorch(Network):
    def __init__(
        self, shape: MaceTorchShape, elements: Sequence[int], n_heads: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.shape, self.n_elements, self.dtype = shape, len(elements), dtype
        self.module = build_mace_torch(shape, elements, n_heads, dtype)

    def forward(self, batch: Batch, atoms: AtomInputs) -> tuple[Tensor, Tensor]:
        data = mace_torch_input(batch, atoms.species, atoms.head, self.n_elements, self.dtype)
        output = self.module(data, compute_force=False)
        return output["node_energy"], output["node_feats"][
            :, : self.module.node_embedding.linear.irreps_out.dim
        ]

    def initialise(self, generator: torch.Generator, sample: Batch, atoms: AtomInputs) -> None:
        raise InputError(
            "A mace_torch network can only be loaded from a file. Train `mace` instead."
        )

    def role(self, parameter: str) -> ParameterRole:
        _, part, index, *_ = parameter.split(".")
        if part == "readouts":
            return ParameterRole(self.shape.layers + 1)
        return ParameterRole(int(index) + 1 if index.isdigit() else 0)
