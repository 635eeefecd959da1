"""From an atom's scalar features to its energy."""

from math import sqrt

import torch
from torch import Tensor, nn

from models.mace.convolution import SILU_GAIN


class Readout(nn.Module):
    """Linear, or with one hidden layer. Each head has weights of its own."""

    def __init__(self, channels: int, width: int | None, n_heads: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.hidden = None
        if width:
            self.hidden = nn.Parameter(torch.zeros(n_heads, channels, width, dtype=dtype))
        self.output = nn.Parameter(torch.zeros(n_heads, width or channels, 1, dtype=dtype))

    def forward(self, scalars: Tensor, head: Tensor) -> Tensor:
        """[atoms, channels] -> [atoms]."""
        x, gain = scalars.expand(len(self.output), -1, -1), 1.0
        if self.hidden is not None:
            x, gain = nn.functional.silu(torch.bmm(x, self.hidden / sqrt(x.shape[-1]))), SILU_GAIN
        by_head = torch.bmm(x, self.output * (gain / sqrt(x.shape[-1])))
        return by_head.squeeze(-1).gather(0, head[None]).squeeze(0)
