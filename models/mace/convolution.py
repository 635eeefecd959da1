"""MACE's interaction: radial weights for each path, the sum over neighbours, and a linear map."""

from itertools import pairwise
from math import sqrt

import numpy as np
import torch
from torch import Tensor, nn

from models.constants import constant
from models.kernels.neighbour_sum import NeighbourSum, Path
from models.mace.edges import Edges
from models.mace.shape import MaceShape

SILU_GAIN = 1.6791767923989418  # e3nn's estimate of 1 / RMS of SiLU under a unit normal


def list_paths(max_sender: int, max_ell: int) -> list[Path]:
    """In mace-torch's order."""
    paths = [
        Path(sender, harmonic, out)
        for sender in range(max_sender + 1)
        for harmonic in range(max_ell + 1)
        for out in range(abs(sender - harmonic), min(sender + harmonic, max_ell) + 1, 2)
    ]
    return sorted(paths, key=lambda path: path.out)


class RadialNetwork(nn.Module):
    """Runs once per pair, as both directions have one length."""

    def __init__(self, shape: MaceShape, n_paths: int, dtype: torch.dtype) -> None:
        super().__init__()
        widths = (shape.n_bessel, *shape.radial_widths)
        # Rapid Bessel functions start small and learn slowly, so little data gives smooth curves.
        self.emphasis = constant(2 / np.arange(1, shape.n_bessel + 1)[:, None], dtype)
        self.hidden = nn.ParameterList(torch.zeros(size, dtype=dtype) for size in pairwise(widths))
        self.output = nn.Parameter(torch.zeros(n_paths, widths[-1], shape.channels, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        """[pairs, n_bessel] -> [pairs, paths, channels]."""
        gain: Tensor | float = self.emphasis
        for weight in self.hidden:
            x = nn.functional.silu(x @ (weight * (gain / sqrt(len(weight)))))
            gain = SILU_GAIN
        n_paths, width, channels = self.output.shape
        output = self.output.transpose(0, 1).flatten(1) * (gain / sqrt(width))
        return (x @ output).view(len(x), n_paths, channels)


class Convolution(nn.Module):
    def __init__(self, shape: MaceShape, max_sender: int, dtype: torch.dtype) -> None:
        super().__init__()
        paths = list_paths(max_sender, shape.max_ell)
        self.radial = RadialNetwork(shape, len(paths), dtype)
        self.neighbour_sum = NeighbourSum(paths, dtype)
        self.mix = nn.Parameter(
            torch.zeros(len(paths), shape.channels, shape.channels, dtype=dtype)
        )

        outs = [path.out for path in paths]
        rows = [(path, out, m) for path, out in enumerate(outs) for m in range(2 * out + 1)]
        gather = np.zeros(((shape.max_ell + 1) ** 2, len(rows)))
        for row, (_, out, m) in enumerate(rows):
            gather[out**2 + m, row] = 1 / sqrt(outs.count(out) * shape.channels)
        self.gather = constant(gather, dtype)
        self.path_of_row = constant([row[0] for row in rows], torch.int64)

    def forward(self, features: Tensor, edges: Edges) -> Tensor:
        """[(max_sender + 1)^2, atoms, channels] -> [(max_ell + 1)^2, atoms, channels]."""
        weights = self.radial(edges.radial)
        summed = self.neighbour_sum(edges.harmonics, weights, features, edges.neighbours)
        mixed = torch.bmm(summed, self.mix.index_select(0, self.path_of_row))
        return (self.gather @ mixed.flatten(1)).view(-1, *features.shape[1:])
