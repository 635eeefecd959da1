"""How well labels have pinned a model down, from that one model's features.

The model's error is taken for a Gaussian process over atomic environments: a Bayesian last layer on
random Fourier features of the network's own. A force label observes it at one atom, and an energy
label observes its sum over a structure. No label's value is needed, only where the labels are.
"""

from typing import NamedTuple, Self

import torch
from ase.data import chemical_symbols
from torch import Tensor

CODE_SIZE = 32  # whitened principal components of the network's features
# These two rank errors best on held-out molecules, crystals and slabs.
FREQUENCIES = 0.5, 2.0  # range, in units of the codes' spread; a mixture gives heavy tails
NOISE = 0.03  # variance of one observation, where an unseen environment has 1


class Sketch(NamedTuple):
    """Features -> codes, which are small enough to store -> rows, whose products are the kernel."""

    centres: Tensor  # [elements, features]
    axes: Tensor  # [features, code]
    frequencies: Tensor  # [code, width]
    phases: Tensor  # [elements, width]; their own for each element, which makes elements unrelated

    @classmethod
    def fit(cls, features: Tensor, numbers: Tensor, width: int) -> Self:
        """To a sample of atoms."""
        features, elements = features.double(), len(chemical_symbols)
        sums = features.new_zeros(elements, features.shape[1]).index_add(0, numbers, features)
        centres = sums / numbers.bincount(minlength=elements).clamp(min=1)[:, None]
        centred = features - centres[numbers]
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        # Atoms that are all alike have no spread to scale by, except for rounding.
        floor = 1e-6 * variances[-1] + 1e-8 * features.square().mean() + 1e-30
        variances, axes = variances[-CODE_SIZE:].clamp(min=floor), axes[:, -CODE_SIZE:]
        axes = axes / (variances * len(variances)).sqrt()
        generator = torch.Generator().manual_seed(0)
        low, high = FREQUENCIES
        scales = low * (high / low) ** torch.rand(width, generator=generator)
        frequencies = torch.randn(axes.shape[1], width, generator=generator) * scales
        phases = 2 * torch.pi * torch.rand(elements, width, generator=generator)
        return cls(*(t.float().to(features.device) for t in (centres, axes, frequencies, phases)))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(part.to(device) for part in self))

    @property
    def width(self) -> int:
        return self.phases.shape[1]

    def codes(self, features: Tensor, numbers: Tensor) -> Tensor:
        return (features.float() - self.centres[numbers]) @ self.axes

    def rows(self, codes: Tensor, numbers: Tensor) -> Tensor:
        """[..., width], of about unit length. Atomic number 0 is padding, and gives zeros."""
        waves = (codes.float() @ self.frequencies + self.phases[numbers]).cos()
        return waves * ((numbers > 0) * (2 / self.width) ** 0.5)[..., None]


def observations(rows: Tensor) -> Tensor:
    """[..., atoms, width] -> [..., atoms + 1, width]: a label's forces, and then its energy."""
    atoms = rows.ne(0).any(-1).sum(-1).clamp(min=1)[..., None, None]
    return torch.cat([rows, rows.sum(-2, keepdim=True) / atoms], dim=-2) / NOISE**0.5


class Posterior:
    """The covariance of the last layer's weights."""

    def __init__(self, covariance: Tensor) -> None:
        """[width, width], in float64. Before any label it is the identity."""
        self.covariance = covariance

    def observe(self, observed: Tensor) -> None:
        """[observations, width], as `observations` gives them. The update is Woodbury's."""
        for part in observed.double().split(len(self.covariance)):
            gain = part @ self.covariance
            inner = gain @ part.T
            inner.diagonal().add_(1)
            self.covariance = self.covariance - gain.T @ torch.linalg.solve(inner, gain)

    def variance(self, rows: Tensor) -> Tensor:
        return ((rows @ self.covariance.to(rows)) * rows).sum(-1)
