"""Fixed tables inside a module."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn


def constant(values: ArrayLike, dtype: torch.dtype) -> Tensor:
    """A buffer that follows its module between devices and is rebuilt, not saved."""
    return nn.Buffer(torch.tensor(values, dtype=dtype).contiguous(), persistent=False)
