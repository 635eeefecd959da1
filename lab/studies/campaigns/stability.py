"""Whether a model can run MD of a campaign's systems."""

from itertools import cycle, islice
from pathlib import Path

from lab.cluster.site import Site
from lab.evaluation.inference import knows
from lab.model_files.loading import load_model
from lab.studies.campaigns.candidates import seed_for
from lab.studies.campaigns.setting import Plan
from lab.studies.driver import Driver
from lab.studies.proposing import move
from strategies.bonds import BROKEN, bonds
from strategies.draws import generator
from strategies.samplers.md import Dynamics
from strategies.samplers.walker import Walker


def stable_share(plan: Plan, site: Site, path: Path) -> float | None:
    """Of walkers that are the same in every round. A system that the model cannot run fails."""
    config, own = plan.config, plan.config.stability
    if not own.steps:
        return None
    runs = [sampler for sampler in config.samplers if isinstance(sampler, Dynamics)]
    hottest = max(runs, key=lambda run: max(run.temperature), default=Dynamics())
    dynamics = Dynamics(
        temperature=[max(hottest.temperature) if own.temperature is None else own.temperature],
        timestep=hottest.timestep,
        steps=own.steps,
        every=own.steps,
    )
    order, model = generator(0, "stability").permutation(len(plan.systems)), load_model(path)
    walkers = [
        next(dynamics.send_out(plan.systems[place], seed_for("stability", turn)))
        for turn, place in enumerate(islice(cycle(order), own.walkers))
        if knows(model, plan.systems[place].atoms)
    ]
    move(walkers, Driver(str(path), config.at_once, site))
    return sum(map(_is_stable, walkers)) / own.walkers


def _is_stable(walker: Walker) -> bool:
    """It ran to its end, and no atom has lost all its bonds."""
    if walker.outcome != "finished":
        return False
    before, after = bonds(walker.system.atoms), bonds(walker.atoms, BROKEN)
    return set().union(*before) <= set().union(*after)
