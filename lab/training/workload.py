"""The costly parts of training, as sums over pieces that any number of ranks can share."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lab.config.recipe import TrainSettings
from lab.data.frame import Array
from lab.training.batching import balanced, plan_batches
from lab.training.examples import Examples, Labels, batched
from lab.training.loss import Loss
from models.batch import Batch, chunk_size
from models.learned import LearnedPotential

# Each piece's gradient is rounded to whole multiples of 1 / GRID, far below Adam's epsilon. Whole
# numbers add exactly in float64, so the sum does not depend on which rank took which piece.
GRID = 2.0**36
PIECE = 4 / 3  # of a chunk, at most; pieces are at least half of that
DENSITY_FRAMES = 16


class Share(NamedTuple):
    rank: int = 0
    ranks: int = 1


class Workload:
    """Every rank has a copy, and follows the same plan of batches."""

    def __init__(
        self,
        model: LearnedPotential,
        examples: Examples,
        n_new: int,
        validation: Examples,
        settings: TrainSettings,
        seed: int,
    ) -> None:
        """Positions from `n_new` on are replay frames."""
        self.model, self.examples, self.validation = model, examples, validation
        self.n_new, self.settings, self.seed = n_new, settings, seed
        self.weights = [weight for weight in model.parameters() if weight.numel()]
        self.scale = float(model.scales.mean())
        # The leader's, so that all ranks cut a batch alike.
        self._is_cpu, self._limit = model.device.type == "cpu", PIECE * chunk_size(model.device)

    def batches(self) -> Iterator[list[int]]:
        new, replay = np.split(self.examples.atoms, [self.n_new])
        size, fraction = self.settings.batch_size, self.settings.replay_fraction
        return plan_batches(new, replay, size, fraction, self.seed)

    def gradient(self, positions: Sequence[int], share: Share) -> Tensor:
        """This rank's part of the batch's: [weights], in float64."""
        loss = Loss(self.examples.count_labels(positions), self.settings, self.scale)
        total = self.weights[0].new_zeros(sum(map(torch.numel, self.weights)), dtype=torch.float64)
        self.model.train()
        for batch, labels in self._own(self.examples, np.array(positions), share):
            value = loss(self.model(batch, loss.outputs), labels, batch)
            parts = torch.autograd.grad(value, self.weights, materialize_grads=True)
            total += torch.cat([part.reshape(-1) for part in parts]).mul_(GRID).round_()
        return total.div_(GRID)

    def errors(self, share: Share) -> Tensor:
        """This rank's part of the validation loss, the sum of force errors, and their count."""
        positions = np.arange(len(self.validation))
        loss = Loss(self.validation.count_labels(positions), self.settings, self.scale)
        total = self.weights[0].new_zeros(3, dtype=torch.float64)
        self.model.eval()
        for batch, labels in self._own(self.validation, positions, share):
            prediction = self.model(batch, loss.outputs)
            errors = (prediction.forces - labels.forces).abs()
            sums = loss(prediction, labels, batch), errors.nansum(), (~errors.isnan()).sum()
            total += torch.stack([value.detach().double() for value in sums])
        return total

    @cached_property
    def _density(self) -> float:
        """Work per atom, so that a rank need not build the others' graphs to know their size."""
        places = np.unique(np.linspace(0, len(self.examples) - 1, DENSITY_FRAMES).astype(int))
        work = sum(self.examples[int(place)].graph.size for place in places)
        return float(work / self.examples.atoms[places].sum())

    def _own(
        self, examples: Examples, positions: Array, share: Share
    ) -> Iterator[tuple[Batch, Labels]]:
        """On a CPU the pieces do not depend on the ranks, so neither does the rounding."""
        atoms, limit = examples.atoms[positions], self._limit
        least = max(self._density * atoms.sum() / limit, 1)
        if self._is_cpu:
            count = 2 ** int(np.ceil(np.log2(least)))
        else:
            count = share.ranks * int(np.ceil(least / share.ranks))
        pieces = balanced(atoms, min(count, len(atoms)))
        for piece in balanced([atoms[piece].sum() for piece in pieces], share.ranks)[share.rank]:
            own = [examples[int(position)] for position in positions[pieces[piece]]]
            yield from batched(
                own, self.model.device, 2 * limit
            )  # in case they are far denser than most
