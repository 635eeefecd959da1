"""Equivariant linear maps: one matrix over channels for all components of a degree."""

from math import sqrt
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from models.constants import constant
from models.spherical import degrees


class Species(NamedTuple):
    """Each atom's row of the element table, and the atoms grouped by it."""

    rows: Tensor
    present: Tensor
    counts: list[int]
    order: Tensor
    unorder: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> Self:
        present, counts = rows.unique(return_counts=True)
        order = rows.argsort(stable=True)
        return cls(rows, present, counts.tolist(), order, order.argsort())


class Linear(nn.Module):
    def __init__(self, max_degree: int, channels: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(max_degree + 1, channels, channels, dtype=dtype))
        self.degrees = constant(degrees(max_degree), torch.int64)

    def forward(self, features: Tensor) -> Tensor:
        """[components, atoms, channels], in and out."""
        weight = self.weight / sqrt(features.shape[-1])
        return torch.bmm(features, weight.index_select(0, self.degrees))


class ElementLinear(nn.Module):
    """A Linear of its own for each element."""

    def __init__(self, max_degree: int, channels: int, n_elements: int, dtype: torch.dtype) -> None:
        super().__init__()
        size = (n_elements, max_degree + 1, channels, channels)
        self.weight = nn.Parameter(torch.zeros(size, dtype=dtype))
        self.degrees = constant(degrees(max_degree), torch.int64)

    def forward(self, features: Tensor, species: Species) -> Tensor:
        """[components, atoms, channels], in and out. Components of higher degrees are dropped."""
        weights = self.weight.index_select(0, species.present)
        weights = (weights / sqrt(features.shape[-1])).index_select(1, self.degrees)
        groups = (
            features[: len(self.degrees)]
            .index_select(1, species.order)
            .split(species.counts, dim=1)
        )
        mixed = [torch.bmm(*pair) for pair in zip(groups, weights.unbind(), strict=True)]
        return torch.cat(mixed, dim=1).index_select(1, species.unorder)
