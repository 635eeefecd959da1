"""The one training loop."""

import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save
from torch import nn

from lab.files import atomic
from lab.training.optimizer import Optimizer, set_weights
from lab.training.team import Team
from lab.training.workload import Workload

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
    cpu_seconds: float = 0.0  # of all ranks
    gpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)

    def hours(self) -> dict[str, float]:
        return {
            "train_core_hours": self.cpu_seconds / 3600,
            "train_gpu_hours": self.gpu_seconds / 3600,
        }


# Hears of each validation, and returns whether to stop there.
Report = Callable[[Progress], bool | None]


class Training:
    """Trains the model in place. Resumed from its checkpoint, it ends with the same weights."""

    def __init__(self, workload: Workload, optimizer: Optimizer, checkpoint: Path) -> None:
        self.workload, self.optimizer, self.checkpoint = workload, optimizer, checkpoint
        self.settings = optimizer.settings
        self.progress = Progress()
        self.state = nn.ModuleDict({"model": workload.model, "optimizer": optimizer})
        self.state.register_buffer("best", optimizer.average.clone())
        if checkpoint.exists():
            with safe_open(checkpoint, "pt") as file:
                self.progress = Progress(**json.loads(file.metadata()["progress"]))
                self.state.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
            log.info("Resuming from step %d.", self.progress.step)

    def run(self, team: Team, report: Report) -> Progress:
        progress, steps = self.progress, self.settings.steps
        checks = {round(steps * (index + 1) / VALIDATIONS) for index in range(VALIDATIONS)}
        saved = time.perf_counter()
        with team.at_work(self.workload, progress.step):
            for positions in islice(self.workload.batches(), progress.step, steps):
                cpu, wall = time.process_time() + team.others_cpu_seconds, time.perf_counter()
                progress.step += 1
                self.optimizer.step(team.gradient(positions), progress.step)
                n_replayed = sum(position >= self.workload.n_new for position in positions)
                progress.replay_frames_seen += n_replayed
                progress.new_frames_seen += len(positions) - n_replayed
                if progress.step in checks:
                    self._validate(team)
                progress.cpu_seconds += time.process_time() + team.others_cpu_seconds - cpu
                progress.wall_seconds += (seconds := time.perf_counter() - wall)
                progress.gpu_seconds += team.size * team.gpus * seconds
                if progress.step in checks:
                    progress.history[-1]["seconds"] = progress.wall_seconds
                    if report(progress) and progress.step < steps:
                        self._save()
                        break
                if time.perf_counter() - saved > CHECKPOINT_SECONDS:
                    self._save()
                    saved = time.perf_counter()
        set_weights(self.optimizer.weights, self.state.get_buffer("best"))
        self.workload.model.eval()
        return progress

    def _validate(self, team: Team) -> None:
        """Scores the averaged weights, and keeps them if they are the best so far."""
        weights, progress = self.optimizer.weights, self.progress
        current = nn.utils.parameters_to_vector(weights).detach()
        set_weights(weights, self.optimizer.average)
        loss, force_errors, count = team.errors()
        set_weights(weights, current)

        value, force_mae = float(loss), 1000 * float(force_errors / count)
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
