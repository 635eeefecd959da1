"""Takes walkers to their ends, on a model or a cheap oracle."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from ase import Atoms
from threadpoolctl import threadpool_limits

from lab.data.metadata import Metadata
from lab.evaluation.inference import condition_for
from lab.evaluation.uncertainty import bias_for
from lab.model_files.loading import load_model
from lab.oracles.calculators import CalculatorOracle
from lab.oracles.registry import load_oracle
from lab.oracles.stand_ins import Teacher
from lab.studies.driver import Driver
from lab.training.hardware import threads
from models.ase_potential import CalculatorPotential
from models.bias import UncertaintyBias
from models.condition import Condition
from models.errors import InputError, at
from models.learned import LearnedPotential
from models.potential import Potential, Sum
from strategies.samplers.engine import run_walkers
from strategies.samplers.walker import Walker

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 10.0
FEWEST_BATCHED = 16  # walkers on a model in one task; fewer cost far more each


class _Ground(NamedTuple):
    """All that a task needs to move walkers."""

    potential: LearnedPotential | CalculatorPotential
    condition_of: Callable[[Atoms], Condition]
    at_once: int
    threads: int | None  # of libraries other than torch
    bias: UncertaintyBias | None = None


class _Count:
    def __init__(self, total: int) -> None:
        self.total, self.done, self.reported = total, 0, time.monotonic()

    def add(self, count: int) -> None:
        self.done += count
        if time.monotonic() > self.reported + PROGRESS_SECONDS:
            log.info("%d of %d walkers have ended.", self.done, self.total)
            self.reported = time.monotonic()


def drive(walkers: Sequence[Walker], driver: Driver) -> None:
    site, (potential, condition_of) = driver.site, _potential(driver)
    for walker in walkers:
        with at(walker.system.name):
            condition_of(walker.atoms)
    is_model = isinstance(potential, LearnedPotential)
    # A calculator's own threads only spin on structures that are small enough to sample.
    ground = _Ground(
        potential, condition_of, driver.at_once, site.cores or (None if is_model else 1)
    )
    site, count = site if is_model else site.without_gpus(), _Count(len(walkers))
    with threads(site.cores):
        for depth in sorted({walker.sampler.bias_depth for walker in walkers}):
            own = [walker for walker in walkers if walker.sampler.bias_depth == depth]
            n_parts = site.parts(-(-len(own) // FEWEST_BATCHED) if is_model else len(own))
            parts = [own[start::n_parts] for start in range(n_parts)]
            ended = site.map(_sample, ground._replace(bias=_bias(potential, depth, driver)), parts)
            for part, copies in zip(parts, ended, strict=True):
                for walker, copy in zip(part, copies, strict=True):
                    vars(walker).update(vars(copy))
                count.add(len(part))


def _sample(ground: _Ground, walkers: list[Walker], device: torch.device) -> list[Walker]:
    potential: Potential = ground.potential
    if isinstance(potential, LearnedPotential):
        potential = potential.to(device)
    if ground.bias:
        potential = Sum(potential, ground.bias.to(device))
    count = _Count(len(walkers))
    with threadpool_limits(ground.threads):
        for _ in run_walkers(walkers, potential, ground.condition_of, ground.at_once):
            count.add(1)
    return walkers


def _bias(potential: Potential, depth: float, driver: Driver) -> UncertaintyBias | None:
    if not depth:
        return None
    if not isinstance(potential, LearnedPotential) or driver.labelled is None:
        raise InputError("md: only a model has an uncertainty to be biased by. Remove `bias`.")
    return bias_for(potential, *driver.labelled, depth, driver.site.map)


def _potential(
    driver: Driver,
) -> tuple[LearnedPotential | CalculatorPotential, Callable[[Atoms], Condition]]:
    assert driver.potential is not None
    oracle = load_oracle(driver.potential)
    if isinstance(oracle, Teacher):
        model = load_model(oracle.model).to(driver.site.device)
        return model, partial(condition_for, model, fidelity=oracle.model_fidelity)
    if not isinstance(oracle, CalculatorOracle):
        raise InputError(
            f"potential: a proposal keeps no labels, and those of {oracle.name} are too dear to"
            " throw away. Run `lab label` with `follow: {relax: ...}` or `follow: {md: ...}`"
            " instead."
        )
    oracle.check_installed()

    def condition_of(atoms: Atoms) -> Condition:
        oracle.check(atoms)
        return Metadata.of(atoms.info).condition(atoms.numbers)

    return CalculatorPotential(oracle.attach), condition_of
