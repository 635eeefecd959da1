"""The one training loop."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lab.config.recipe import TrainSettings
from lab.files import atomic
from lab.training.examples import Example, Examples, batched
from lab.training.loss import Loss
from lab.training.optimizer import Optimizer
from models.learned import LearnedPotential

log = logging.getLogger(__name__)

VALIDATIONS = 10
CHECKPOINT_SECONDS = 30.0


@dataclass
class Progress:
    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    new_frames_seen: int = 0
    replay_frames_seen: int = 0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


def gradients_of(
    model: LearnedPotential,
    weights: Sequence[Tensor],
    examples: Sequence[Example],
    settings: TrainSettings,
) -> list[Tensor]:
    """Of the batch's loss, summed over pieces, so that memory does not grow with the batch."""
    loss = Loss(examples, settings, float(model.scales.mean()))
    total: list[Tensor] = []
    for batch, labels in batched(examples, model.device):
        value = loss(model(batch, loss.outputs), labels, batch)
        gradients = [
            g.contiguous() for g in torch.autograd.grad(value, weights, materialize_grads=True)
        ]
        total = list(torch._foreach_add(total, gradients)) if total else gradients
    return total


class Training:
    """Trains `model` in place. Resumed from its checkpoint, it ends with the same weights."""

    def __init__(self, model: LearnedPotential, optimizer: Optimizer, checkpoint: Path) -> None:
        self.model, self.optimizer, self.checkpoint = model, optimizer, checkpoint
        self.settings = optimizer.settings
        self.progress = Progress()
        self.state = nn.ModuleDict({"model": model, "optimizer": optimizer})
        self.state.register_buffer("best", optimizer.average.clone())
        if checkpoint.exists():
            with safe_open(checkpoint, "pt") as file:
                self.progress = Progress(**json.loads(file.metadata()["progress"]))
                self.state.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
            log.info("Resuming from step %d.", self.progress.step)

    def run(
        self,
        examples: Examples,
        n_new: int,
        batches: Iterator[list[int]],
        validation: Sequence[Example],
        report: Callable[[Progress], None],
    ) -> Progress:
        """Positions from `n_new` on are replay frames."""
        progress, steps = self.progress, self.settings.steps
        checks = {round(steps * (index + 1) / VALIDATIONS) for index in range(VALIDATIONS)}
        saved = time.perf_counter()
        for positions in islice(batches, progress.step, steps):
            cpu, wall = time.process_time(), time.perf_counter()
            progress.step += 1
            batch = [examples[position] for position in positions]
            gradients = gradients_of(
                self.model.train(), self.optimizer.weights, batch, self.settings
            )
            self.optimizer.step(gradients, progress.step)
            n_replayed = sum(position >= n_new for position in positions)
            progress.replay_frames_seen += n_replayed
            progress.new_frames_seen += len(positions) - n_replayed
            if progress.step in checks:
                self._validate(validation)
            progress.cpu_seconds += time.process_time() - cpu
            progress.wall_seconds += time.perf_counter() - wall
            if progress.step in checks:
                report(progress)
            if time.perf_counter() - saved > CHECKPOINT_SECONDS:
                self._save()
                saved = time.perf_counter()
        self.optimizer.set_weights(self.state.get_buffer("best"))
        self.model.eval()
        return progress

    def _validate(self, validation: Sequence[Example]) -> None:
        """Scores the averaged weights, and keeps them if they are the best so far."""
        current = nn.utils.parameters_to_vector(self.optimizer.weights).detach()
        self.optimizer.set_weights(self.optimizer.average)
        loss = Loss(validation, self.settings, float(self.model.scales.mean()))
        value, force_errors = 0.0, []
        for batch, labels in batched(validation, self.model.device):
            prediction = self.model.eval()(batch, loss.outputs)
            value += float(loss(prediction, labels, batch))
            force_errors.append(prediction.forces - labels.forces)
        self.optimizer.set_weights(current)

        progress, force_mae = self.progress, 1000 * float(torch.cat(force_errors).abs().nanmean())
        progress.history.append(
            {"step": progress.step, "val_loss": value, "val_force_mae": force_mae}
        )
        if value < progress.best_loss or self.settings.keep == "last":
            progress.best_loss, progress.best_step = value, progress.step
            self.state.get_buffer("best").copy_(self.optimizer.average)

    def _save(self) -> None:
        tensors = {name: tensor.contiguous() for name, tensor in self.state.state_dict().items()}
        with atomic(self.checkpoint) as partial:
            partial.write_bytes(save(tensors, {"progress": json.dumps(asdict(self.progress))}))
