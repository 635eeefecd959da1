"""Takes walkers to their ends, on a model or a cheap oracle."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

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
from lab.training.hardware import best_device, threads
from models.ase_potential import CalculatorPotential
from models.condition import Condition
from models.errors import InputError, at
from models.learned import LearnedPotential
from models.potential import Potential, Sum
from strategies.samplers.engine import run_walkers
from strategies.samplers.walker import Walker

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 10.0


def drive(walkers: Sequence[Walker], driver: Driver) -> None:
    potential, condition_of = _potential(driver)
    for walker in walkers:
        with at(walker.system.name):
            condition_of(walker.atoms)
    # A calculator's own threads only spin on structures that are small enough to sample.
    limit = driver.cores or (1 if isinstance(potential, CalculatorPotential) else None)
    reported = time.monotonic()
    with threads(driver.cores), threadpool_limits(limit):
        ended = chain.from_iterable(
            run_walkers(
                [walker for walker in walkers if walker.sampler.bias_depth == depth],
                _biased(potential, depth, driver),
                condition_of,
                driver.at_once,
            )
            for depth in sorted({walker.sampler.bias_depth for walker in walkers})
        )
        for done, _ in enumerate(ended, start=1):
            if time.monotonic() > reported + PROGRESS_SECONDS:
                log.info("%d of %d walkers have ended.", done, len(walkers))
                reported = time.monotonic()


def _biased(potential: Potential, depth: float, driver: Driver) -> Potential:
    if not depth:
        return potential
    if not isinstance(potential, LearnedPotential) or driver.labelled is None:
        raise InputError("md: only a model has an uncertainty to be biased by. Remove `bias`.")
    return Sum(potential, bias_for(potential, *driver.labelled, depth))


def _potential(driver: Driver) -> tuple[Potential, Callable[[Atoms], Condition]]:
    assert driver.potential is not None
    oracle = load_oracle(driver.potential)
    if isinstance(oracle, Teacher):
        model = load_model(oracle.model).to(best_device())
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
