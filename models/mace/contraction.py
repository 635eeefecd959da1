"""MACE's symmetric contraction: polynomials of an atom's messages, weighted by its element."""

import torch
from torch import Tensor, nn

from models.constants import constant
from models.kernels.bilinear import Bilinear
from models.mace.product_basis import product_basis
from models.mace.shape import MaceShape


class SymmetricContraction(nn.Module):
    def __init__(self, shape: MaceShape, max_out: int, n_elements: int, dtype: torch.dtype) -> None:
        super().__init__()
        basis = product_basis(shape.max_ell, max_out, shape.correlation)
        self.path_counts = basis.path_counts
        size = (n_elements, basis.reduce.shape[1], shape.channels)
        self.weight = nn.Parameter(torch.zeros(size, dtype=dtype))
        self.reduce = constant(basis.reduce, dtype)
        self.powers = nn.ModuleList(Bilinear(*stage, dtype) for stage in basis.powers)
        self.weigh = Bilinear(*basis.weigh, dtype)

    def forward(self, messages: Tensor, species: Tensor) -> Tensor:
        """[(max_ell + 1)^2, atoms, channels] -> [(max_out + 1)^2, atoms, channels]."""
        polynomials = x = nn.functional.pad(messages.flatten(1), (0, 0, 0, 1), value=1.0)
        for multiply in self.powers:
            polynomials = multiply(polynomials, x)
        weights = (self.reduce @ self.weight).transpose(0, 1).index_select(1, species)
        return self.weigh(polynomials, weights.flatten(1)).view(-1, *messages.shape[1:])
