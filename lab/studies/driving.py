"""Takes a proposal's walkers to their ends, on its model or its cheap oracle."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from ase import Atoms
from threadpoolctl import threadpool_limits

from lab.config.proposal import Proposal
from lab.data.metadata import Metadata
from lab.evaluation.inference import condition_for
from lab.model_files.loading import load_model
from lab.oracles.calculators import CalculatorOracle
from lab.oracles.registry import load_oracle
from lab.oracles.stand_ins import Teacher
from lab.training.hardware import best_device, threads
from models.ase_potential import CalculatorPotential
from models.condition import Condition
from models.errors import InputError, at
from models.potential import Potential
from strategies.samplers.engine import run_walkers
from strategies.samplers.walker import Walker

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 10.0


def drive(walkers: Sequence[Walker], proposal: Proposal) -> None:
    potential, condition_of = _potential(proposal)
    for walker in walkers:
        with at(walker.system.name):
            condition_of(walker.atoms)
    # A calculator's own threads only spin on structures that are small enough to sample.
    limit = proposal.cores or (1 if isinstance(potential, CalculatorPotential) else None)
    reported = time.monotonic()
    with threads(proposal.cores), threadpool_limits(limit):
        ended = run_walkers(walkers, potential, condition_of, proposal.at_once)
        for done, _ in enumerate(ended, start=1):
            if time.monotonic() > reported + PROGRESS_SECONDS:
                log.info("%d of %d walkers have ended.", done, len(walkers))
                reported = time.monotonic()


def _potential(proposal: Proposal) -> tuple[Potential, Callable[[Atoms], Condition]]:
    assert proposal.potential is not None
    oracle = load_oracle(proposal.potential)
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
