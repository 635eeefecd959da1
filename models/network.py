"""What an architecture supplies. `LearnedPotential` does the rest."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from models.batch import Batch


class AtomInputs(NamedTuple):
    species: Tensor  # [atoms] row of the element table
    head: Tensor  # [atoms] which readout serves the atom
    shifts: (
        Tensor | None
    )  # [sites, atoms, channels] to add to the scalars ahead of the first layers


class ParameterRole(NamedTuple):
    """How training treats a parameter. Its last two axes are the matrix, if it has them."""

    depth: int  # 0 for the embedding, then the layers from 1, then the readouts
    first_axis: str | None = None  # "element" or "head", where that axis runs over them
    rate: float = 1.0  # relative learning rate


class Network(nn.Module, ABC):
    """Built as `cls(shape, elements, n_heads, dtype)`.

    A shape has `cutoff`, `channels` and `layers`.
    """

    shape: Any

    @abstractmethod
    def forward(self, batch: Batch, atoms: AtomInputs) -> tuple[Tensor, Tensor]:
        """Unscaled energies [atoms] and invariant features [atoms, features]."""

    @abstractmethod
    def initialise(self, generator: torch.Generator, sample: Batch, atoms: AtomInputs) -> None:
        """Draws the weights, and scales them to a sample of the training data."""

    @abstractmethod
    def role(self, parameter: str) -> ParameterRole: ...
