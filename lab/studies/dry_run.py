"""`lab sweep --dry-run`: the trials, and what they are expected to cost. Nothing is written."""

import tempfile
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from lab.config.loading import with_changes
from lab.config.sweep import Sweep
from lab.studies.experiment import set_up
from lab.studies.guidance import drawn_points
from lab.studies.opening import checked_study
from lab.studies.rows import compute_cost, realised
from lab.studies.running import starting_point
from lab.studies.trial import Trial
from lab.training.hardware import threads
from lab.training.loop import Progress
from lab.training.team import Team
from lab.training.workload import Share

WARM_STEPS, TIMED_STEPS = 6, 10
MOST_TIMED = 8  # kinds of step; the others are taken to be like the first
CHECKS = 1.1  # validation adds a tenth


def expected_trials(
    config: Sweep, out: Path | None, planned: Sequence[dict[str, Any]]
) -> pl.DataFrame:
    """A row per trial. Those of a search are examples, as it chooses by its results."""
    points = config.grid() if config.is_grid else drawn_points(config, config.n_points, 0)
    rates: dict[str, float] = {}
    rows, counted = [], set[str]()
    with (
        tempfile.TemporaryDirectory(prefix="mlip-lab-") as scratch,
        threads(config.resources.cores),
    ):
        study = checked_study(config, out or Path(scratch), planned, Path(scratch))
        for changes in ({**point, "seed": seed} for point in points for seed in config.all_seeds):
            recipe = (trial := study.trial(changes)).recipe
            kind = repr(
                (recipe.model, recipe.init, recipe.train.batch_size, recipe.train.optimizer)
            )
            if kind not in rates and len(rates) < MOST_TIMED:
                rates[kind] = _cost_of_a_step(trial)
            rate = rates.get(kind, next(iter(rates.values())))
            own = realised(recipe, study.data, study.data.chosen(recipe))
            rows.append(
                {
                    **changes,
                    "n_train_frames": own["n_train_frames"],
                    "label_core_hours": own["label_core_hours"],
                    "training_core_hours": CHECKS * rate * _new_steps(trial, counted),
                    "finished": trial.finished,
                }
            )
    return pl.DataFrame({name: [row[name] for row in rows] for name in rows[0]}, strict=False)


def _new_steps(trial: Trial, counted: set[str]) -> int:
    """Also of the trials that it builds on, unless an earlier one has built on them."""
    if trial.key in counted:
        return 0
    counted.add(trial.key)
    train = trial.recipe.train
    return (
        train.steps + train.correction_steps + sum(_new_steps(t, counted) for t in trial.helpers())
    )


def _cost_of_a_step(trial: Trial) -> float:
    """Timed on this machine."""
    recipe = with_changes(trial.recipe, {"train.steps": 10**6})  # so that these are of the warm-up
    team = Team(recipe.resources.gpus)
    workload, optimizer = set_up(
        recipe, trial.study.data.composed(recipe), None, starting_point(trial), team
    )
    for step, positions in enumerate(islice(workload.batches(), WARM_STEPS + TIMED_STEPS)):
        for position in positions:  # a long run reads each frame once, and then has it
            workload.examples[position]
        if step <= WARM_STEPS:
            spent = Progress()
        cpu, wall = time.process_time(), time.perf_counter()
        optimizer.step(workload.gradient(positions, Share()), step + 1)
        spent.cpu_seconds += time.process_time() - cpu
        spent.gpu_seconds += team.gpus * (time.perf_counter() - wall)
    return compute_cost(spent.hours(), recipe.cost) / TIMED_STEPS
