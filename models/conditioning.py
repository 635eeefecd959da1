"""FiLM as in AQCat25: a structure's condition shifts the scalar features of its atoms."""

from collections.abc import Iterable, Sequence
from math import sqrt

import torch
from torch import Tensor, nn

from models.condition import Condition

WIDTH = 32


class Film(nn.Module):
    """Embeds each value of each field, and maps their sum to one shift per site.

    The shifts start at zero, so adding conditioning to a trained model changes nothing.
    """

    def __init__(
        self, known: Iterable[Condition], n_sites: int, channels: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        items = dict.fromkeys(item for condition in known for item in condition._asdict().items())
        self.rows = {item: row for row, item in enumerate(items)}
        self.embedding = nn.Parameter(torch.zeros(len(self.rows), WIDTH, dtype=dtype))
        self.output = nn.Parameter(torch.zeros(n_sites, WIDTH, channels, dtype=dtype))

    def forward(self, conditions: Sequence[Condition]) -> Tensor:
        """-> [sites, structures, channels]."""
        items = [condition._asdict().items() for condition in conditions]
        chosen = self.embedding.new_tensor([[row in item for row in self.rows] for item in items])
        hidden = nn.functional.silu(chosen @ self.embedding / sqrt(len(Condition._fields)))
        return hidden @ self.output / sqrt(WIDTH)
