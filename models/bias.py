"""A potential that draws atoms towards environments that a model is unsure of."""

from collections.abc import Collection

import torch

from models.batch import Batch
from models.learned import LearnedPotential, forces_from
from models.posterior import Posterior, Sketch
from models.potential import Output, Prediction


class UncertaintyBias:
    """Each atom gains up to `depth` eV, and half of that at the variance `halfway`.

    The bound keeps a walker from running off to structures that the model merely cannot describe.
    """

    conservative = True
    outputs: frozenset[Output] = frozenset({"energy", "forces"})

    def __init__(
        self,
        model: LearnedPotential,
        sketch: Sketch,
        posterior: Posterior,
        depth: float,
        halfway: float,
    ) -> None:
        self.model, self.sketch, self.posterior = model, sketch, posterior
        self.depth, self.halfway = depth, halfway
        self.cutoff, self.device = model.cutoff, model.device

    def to(self, device: torch.device) -> "UncertaintyBias":
        model, posterior = self.model.to(device), Posterior(self.posterior.covariance.to(device))
        return UncertaintyBias(model, self.sketch.to(device), posterior, self.depth, self.halfway)

    @torch.enable_grad()
    def __call__(self, batch: Batch, outputs: Collection[Output]) -> Prediction:
        vectors = batch.vectors.detach().requires_grad_()
        codes = self.sketch.codes(
            self.model.features(batch._replace(vectors=vectors)), batch.numbers
        )
        variance = self.posterior.variance(self.sketch.rows(codes, batch.numbers)).double()
        energy = batch.sum_atoms(-self.depth * variance / (variance + self.halfway))
        (pulls,) = torch.autograd.grad(energy.sum(), vectors)
        return Prediction(energy.detach(), forces_from(batch, pulls), None, None)
