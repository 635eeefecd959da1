"""EquiformerV2's loss: energy MAE per structure and force-norm error per atom, over one scale."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lab.config.recipe import TrainSettings
from lab.training.examples import Labels
from models.batch import Batch
from models.potential import Output, Prediction


class Loss:
    """Of one whole batch. Calling it on the batch's pieces gives terms that add up to it."""

    def __init__(self, counts: Sequence[int], settings: TrainSettings, scale: float) -> None:
        n_energies, n_forces, n_stresses = counts
        self.energy = settings.lambda_e / scale / max(n_energies, 1)
        self.forces = settings.lambda_f / scale / max(n_forces, 1)
        self.stress = settings.lambda_s / scale / max(n_stresses, 1)
        self.outputs: list[Output] = (
            ["energy", "forces", "stress"] if self.stress else ["energy", "forces"]
        )

    def __call__(self, prediction: Prediction, labels: Labels, batch: Batch) -> Tensor:
        total = self.energy * _errors(prediction.energy, labels.energy).abs().sum()
        if prediction.forces is not None:
            total = (
                total + self.forces * _errors(prediction.forces, labels.forces).norm(dim=1).sum()
            )
        if prediction.stress is not None:
            # As a virial per atom, so that it is in eV like the rest.
            per_atom = batch.volumes.nan_to_num() / batch.sum_atoms(
                torch.ones_like(batch.structure)
            )
            total = total + self.stress * (
                _errors(prediction.stress, labels.stress).abs().mean((1, 2)) @ per_atom
            )
        return total


def _errors(predicted: Tensor, label: Tensor) -> Tensor:
    return torch.where(label.isnan(), 0, predicted - label)
