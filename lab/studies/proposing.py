"""`lab propose`: starting structures and samplers in, unlabelled structures out."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from ase import Atoms

from lab.cluster.site import HERE, Site, site_for
from lab.config.cost import CostSettings
from lab.config.proposal import Proposal, load_proposal
from lab.config.reading import Config, Override
from lab.config.resources import Resources
from lab.cost.meter import Meter
from lab.data.dataset import opened
from lab.data.frame import Frame
from lab.data.geometry import check_geometry
from lab.data.metadata import Metadata
from lab.data.sources import find
from lab.data.unlabelled import read_systems, without_labels
from lab.data.writers import write_frames, writer_for
from lab.files import PathLike, destination, write_record
from lab.oracles.registry import load_oracle
from lab.oracles.stand_ins import Teacher
from lab.studies.driver import Driver
from models.errors import InputError, at
from strategies.samplers.walker import Sampler, Walker
from strategies.systems.builder import Builder
from strategies.systems.system import System

log = logging.getLogger(__name__)
SHOWN = 20  # reactions in the log


def propose(config: Config, *overrides: Override, to: PathLike) -> Path:
    """Writes the structures, and beside them a report on every walker. Returns the file's path."""
    proposal, path = load_proposal(config, overrides), destination(to)
    writer_for(path)
    if any(
        path.resolve() == found.path.resolve() for found in find(proposal.files, any_format=True)
    ):
        raise InputError(f"{to} is one of the starting structures' files. Give another name.")
    meter, systems = Meter(CostSettings()), build_systems(proposal.systems, proposal.seed)
    if not proposal.samplers:
        write_frames((Frame.from_atoms(as_built(s, proposal.seed)) for s in systems), path)
        log.info("Built %d structures.", len(systems))
        return path
    walkers = send_out(proposal.samplers, systems, proposal.seed)
    with (
        opened(proposal.labelled) if proposal.labelled else nullcontext() as labelled,
        _site(proposal) as site,
    ):
        move(walkers, Driver(proposal.potential, proposal.at_once, site, labelled))
    kept = [walker.kept[step] for walker in walkers for step in sorted(walker.kept)]
    outcomes = Counter(f"{walker.sampler.name} {walker.outcome}" for walker in walkers)
    summary = ", ".join(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items()))
    if not kept:
        raise InputError(f"No walker kept a structure ({summary}). Check the starting structures.")
    write_frames(map(Frame.from_atoms, kept), path)
    reactions = distinct_reactions(walkers)
    report = {
        "structures": len(kept),
        "core_hours": meter.lap(),
        "reactions": reactions,
        "walkers": [_describe(walker) for walker in walkers],
    }
    write_record(path.with_name(f"{path.name}.json"), report)
    log.info("%d structures from %d walkers (%s).", len(kept), len(walkers), summary)
    if reactions:
        log.info("%d distinct reactions were found:", len(reactions))
    for found in reactions[:SHOWN]:
        log.info("  %(parent)s  %(bonds)s  %(reaction_energy)+.2f eV", found)
    return path


def _site(proposal: Proposal) -> AbstractContextManager[Site]:
    """Asking for a GPU may start a machine, so only a model does."""
    if proposal.potential is None:
        return nullcontext(HERE)
    is_model = isinstance(load_oracle(proposal.potential), Teacher)
    return site_for(Resources(cores=proposal.cores, gpus=None if is_model else 0))


def build_systems(builders: Sequence[Builder], seed: int) -> list[System]:
    """Each once, with a state that its electrons can have."""
    systems = {}
    for builder in builders:
        for system in builder.systems(read_systems, seed):
            atoms = system.atoms
            with at(system.name):
                check_geometry(atoms.positions, atoms.cell.array, atoms.pbc)
                atoms.info.update(without_labels(Frame.from_atoms(atoms)).info)
                Metadata.of(atoms.info).condition(atoms.numbers)
            systems[system.identity] = system
    return list(systems.values())


def send_out(
    samplers: Sequence[Sampler], systems: Sequence[System], seed: int, must_apply: bool = True
) -> list[Walker]:
    """Of every sampler, on every system that it applies to."""
    walkers: dict[str, Walker] = {}
    for sampler in samplers:
        own = [walker for system in systems for walker in sampler.send_out(system, seed)]
        if must_apply and not own:
            raise InputError(
                f"samplers: {sampler.name} applies to none of the systems. See docs/proposing.md."
            )
        for walker in own:
            if walker.name in walkers:
                raise InputError(
                    f"samplers: two {sampler.name} entries would give the same walks. Merge them,"
                    " and raise `walkers` for more."
                )
            walkers[walker.name] = walker
    return list(walkers.values())


def move(walkers: Sequence[Walker], driver: Driver) -> None:
    """Each to its end."""
    if moved := [walker for walker in walkers if walker.sampler.needs_potential]:
        from lab.studies.driving import drive  # the other samplers run without torch

        drive(moved, driver)
    for walker in walkers:
        if not walker.sampler.needs_potential:
            walker.advance()


def distinct_reactions(walkers: Iterable[Walker]) -> list[dict[str, Any]]:
    """Of those that exploring found, each by its lowest path, the lowest first."""
    found = sorted(
        (_describe(walker) for walker in walkers if "product" in walker.findings),
        key=lambda reaction: reaction["highest_energy"],
    )
    distinct: dict[tuple[str, str], dict[str, Any]] = {}
    for reaction in found:
        distinct.setdefault((reaction["reactant"], reaction["product"]), reaction)
    return list(distinct.values())


def _describe(walker: Walker) -> dict[str, Any]:
    return {
        "name": walker.name,
        "sampler": walker.sampler.name,
        "parent": walker.system.name,
        "outcome": walker.outcome,
        "evaluations": walker.step,
        "kept": len(walker.kept),
        **walker.findings,
    }


def as_built(system: System, seed: int) -> Atoms:
    atoms = system.atoms.copy()
    origin = {"sampler": "none", "parent": system.name, "step": 0, "seed": seed}
    atoms.info.update(sid=f"{system.name}-{system.identity}", fid=0, kind=system.kind, **origin)
    return atoms
