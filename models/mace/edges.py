"""Geometry as MACE sees it: a radial basis per pair and spherical harmonics per edge."""

from math import pi, sqrt
from typing import NamedTuple

import torch
from ase.data import covalent_radii
from torch import Tensor, nn

from models.batch import Batch, Neighbours
from models.constants import constant
from models.mace.radial import agnesi, envelope, soft, zbl
from models.mace.shape import MaceShape
from models.spherical import degrees, harmonic_polynomials

TRANSFORMS = {"agnesi": agnesi, "soft": soft}


class Edges(NamedTuple):
    pairs: Tensor  # [pairs, 2]
    neighbours: Neighbours
    radial: Tensor  # [pairs, n_bessel]
    harmonics: Tensor  # [edges, (max_ell + 1)^2]
    repulsion: Tensor | None  # [pairs]

    def to_atoms(self, values: Tensor) -> Tensor:
        """[pairs] -> [atoms]: both atoms of a pair get its value."""
        zeros = values.new_zeros(len(self.neighbours.starts) - 1)
        return zeros.index_add(0, self.pairs.T.flatten(), values.repeat(2))


class EdgeEmbedding(nn.Module):
    def __init__(self, shape: MaceShape, dtype: torch.dtype) -> None:
        super().__init__()
        self.shape = shape
        # Saved with the weights, because some of mace-torch's models have trained them.
        self.frequencies = nn.Buffer(
            torch.arange(1, shape.n_bessel + 1, dtype=dtype) * pi / shape.cutoff
        )
        self.polynomials = constant(harmonic_polynomials(shape.max_ell), dtype)
        self.parity = constant((-1.0) ** degrees(shape.max_ell), dtype)
        self.radii = constant(covalent_radii, dtype)

    def forward(self, batch: Batch) -> Edges:
        shape = self.shape
        # Pairs go last, so that element-wise operations run along them.
        vectors = batch.vectors.T.to(self.parity.dtype).contiguous()
        lengths = arguments = (vectors * vectors).sum(0).sqrt()

        repulsion = None
        if shape.zbl or shape.distance_transform in TRANSFORMS:
            numbers = batch.numbers[batch.pairs]
            bond = self.radii[numbers].sum(1)
            if shape.zbl:
                repulsion = zbl(lengths, bond, numbers.to(bond.dtype), shape.envelope_power)
            if shape.distance_transform in TRANSFORMS:
                arguments = TRANSFORMS[shape.distance_transform](lengths, bond)
        weight = envelope(lengths / shape.cutoff, shape.envelope_power) * sqrt(2 / shape.cutoff)
        radial = torch.sin(self.frequencies[:, None] * arguments) * (weight / arguments)

        monomials = factors = torch.cat([torch.ones_like(lengths)[None], vectors / lengths])
        for _ in range(shape.max_ell - 1):
            monomials = (monomials[:, None] * factors).flatten(0, 1)
        outward = monomials.T @ self.polynomials.T
        harmonics = torch.cat([outward, outward * self.parity])
        return Edges(batch.pairs, Neighbours.of(batch), radial.T, harmonics, repulsion)
