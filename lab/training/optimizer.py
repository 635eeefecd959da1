"""From gradients to new weights: clipping, the schedule, freezing, AdamW or SOAP, and averaging."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lab.config.recipe import TrainSettings
from lab.training.soap import Moments
from models.learned import CONDITIONING, LearnedPotential

NEW_RATE = 0.04
FINE_TUNING_RATE = 0.01


class Block(NamedTuple):
    """The part of a parameter that the data can teach."""

    parameter: int
    rows: Tensor | None  # of the element axis, if it has one

    def take(self, tensor: Tensor) -> Tensor:
        """As a stack of matrices."""
        part = tensor if self.rows is None else tensor.index_select(0, self.rows)
        return part.reshape(-1, *torch.atleast_2d(part).shape[-2:])

    def move(self, weight: Tensor, direction: Tensor, rate: float) -> None:
        if self.rows is None:
            weight.sub_(direction.view_as(weight), alpha=rate)
        else:
            weight.index_add_(0, self.rows, direction.view(-1, *weight.shape[1:]), alpha=-rate)


class Optimizer(nn.Module):
    """A module only so that its state can be saved."""

    def __init__(
        self, model: LearnedPotential, settings: TrainSettings, species: Tensor, pretrained: bool
    ) -> None:
        """`species`: the rows of the element table that the training data holds."""
        super().__init__()
        self.settings = settings
        self.peak_rate = settings.learning_rate or (FINE_TUNING_RATE if pretrained else NEW_RATE)
        named = [(name, weight) for name, weight in model.named_parameters() if weight.numel()]
        self.weights = [weight for _, weight in named]
        self.roles = [model.role(name) for name, _ in named]
        if pretrained:  # conditioning still has to be learned from the start
            faster = NEW_RATE / FINE_TUNING_RATE
            self.roles = [r._replace(rate=faster) if r == CONDITIONING else r for r in self.roles]
        groups: dict[tuple[int, ...], list[Block]] = defaultdict(list)
        for index, (weight, role) in enumerate(zip(self.weights, self.roles, strict=True)):
            block = Block(index, species if role.first_axis == "element" else None)
            groups[block.take(weight).shape[1:]].append(block)
        self.groups = list(groups.values())
        stacks = (
            torch.cat([b.take(self.weights[b.parameter].detach()) for b in group])
            for group in self.groups
        )
        self.moments = nn.ModuleList(
            Moments(stack, settings.optimizer == "soap") for stack in stacks
        )
        self.average = nn.Buffer(nn.utils.parameters_to_vector(self.weights).detach())
        self.usual_norm = nn.Buffer(self.average.new_zeros(()))

    def rate(self, step: int) -> float:
        """Rises during the warm-up, then falls linearly to zero. `step` counts from 1."""
        steps, warmup = self.settings.steps, self.settings.warmup * self.settings.steps
        return self.peak_rate * min(
            step / max(warmup, 1), (steps - step + 1) / max(steps - warmup, 1), 1
        )

    def frozen_depths(self, step: int) -> range:
        """Gradual thawing frees them from the top down, over the first half of training."""
        depth = self.settings.freeze
        if self.settings.thaw == "gradual":
            depth -= (step - 1) * 2 * depth // self.settings.steps
        return range(depth)

    @torch.no_grad()
    def step(self, gradient: Tensor, step: int) -> None:
        """`gradient` is of all weights, as one vector."""
        gradients = _shaped_like(self.weights, self._clipped(gradient.to(self.average)))
        rate, frozen = self.rate(step), self.frozen_depths(step)
        rates = [0.0 if role.depth in frozen else rate * role.rate for role in self.roles]
        for group, moments in zip(self.groups, self.moments, strict=True):
            parts = [block.take(gradients[block.parameter]) for block in group]
            directions = moments.direction(torch.cat(parts), step).split([len(p) for p in parts])  # type: ignore[operator]
            for block, direction in zip(group, directions, strict=True):
                weight = self.weights[block.parameter]
                if self.settings.weight_decay:
                    direction = direction + self.settings.weight_decay * block.take(weight)
                block.move(weight, direction, rates[block.parameter])
        decay = min(
            self.settings.ema, step / (step + 9)
        )  # short memory while the weights move fast
        self.average.lerp_(nn.utils.parameters_to_vector(self.weights), 1 - decay)

    def _clipped(self, gradient: Tensor) -> Tensor:
        """To a multiple of the recent norm, which needs no knowledge of the data's scale."""
        norm = gradient.norm()
        if not norm.isfinite():
            raise FloatingPointError("the gradient is not finite; lower train.learning_rate")
        if not self.usual_norm:
            self.usual_norm.copy_(norm)
        if self.settings.clip and norm > (limit := self.settings.clip * self.usual_norm):
            gradient, norm = gradient * (limit / norm), limit
        self.usual_norm.lerp_(norm, 0.1)
        return gradient


def _shaped_like(weights: Sequence[Tensor], vector: Tensor) -> list[Tensor]:
    parts = vector.split([weight.numel() for weight in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]


@torch.no_grad()
def set_weights(weights: Sequence[Tensor], vector: Tensor) -> None:
    torch._foreach_copy_(list(weights), _shaped_like(weights, vector.to(weights[0].device)))
