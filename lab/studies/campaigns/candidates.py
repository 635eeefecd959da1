"""The structures that a round may choose from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from math import ceil

from ase import Atoms

from lab.data.frame import Frame
from lab.data.unlabelled import without_labels
from lab.files import digest
from lab.studies.driver import Driver
from lab.studies.proposing import as_built, move, send_out
from strategies.draws import generator
from strategies.samplers.rattling import Rattling
from strategies.samplers.walker import Sampler, Walker
from strategies.systems.system import System

SOURCE = "sampler_id"  # in a candidate's info
FIRST_RATTLES = [0.02, 0.05, 0.08, 0.12]  # Å; from nearly at rest to hotter than most MD


def sampler_id(sampler: Sampler) -> str:
    return f"{sampler.name}-{digest(sampler.model_dump())[:6]}"


def seed_for(*purpose: object) -> int:
    return int(digest(purpose)[:8], 16)


def sampled(
    samplers: Sequence[Sampler],
    systems: Sequence[System],
    driver: Driver,
    seed: int,
    efforts: Mapping[str, float],
) -> list[Frame]:
    """With no samplers, the systems themselves."""
    if not samplers:
        return [Frame.from_atoms(as_built(system, 0)) for system in systems]
    walkers: list[Walker] = []
    for sampler in samplers:
        own, name = send_out([sampler], systems, seed, must_apply=False), sampler_id(sampler)
        order = generator(seed, name).permutation(len(own))
        walkers += [own[i] for i in sorted(order[: ceil(efforts.get(name, 1) * len(own))])]
    move(walkers, driver)
    return _kept(walkers)


def rattled(systems: Sequence[System], count: int, seed: int) -> list[Frame]:
    """At least `count`, for systems that nothing can move yet. A reaction gives all its ends."""
    ends = [
        System(system.name, atoms, system.adsorbate)
        for system in systems
        for atoms in (system.atoms, *(_like(system, later) for later in system.later))
    ]
    rattling = Rattling(count=max(ceil(count / len(ends)), len(FIRST_RATTLES)), sigma=FIRST_RATTLES)
    walkers = send_out([rattling], list({end.identity: end for end in ends}.values()), seed)
    move(walkers, Driver(None))
    return _kept(walkers)


def shaken(system: System, seed: int) -> System:
    atoms = system.atoms.copy()
    noise = generator(seed, system.identity).normal(0, FIRST_RATTLES[1], atoms.positions.shape)
    atoms.set_positions(atoms.positions + noise)
    return replace(system, atoms=atoms)


def _like(system: System, later: Atoms) -> Atoms:
    atoms = system.atoms.copy()
    atoms.positions = later.positions
    return atoms


def _kept(walkers: Iterable[Walker]) -> list[Frame]:
    frames = []
    for walker in walkers:
        name = sampler_id(walker.sampler)
        for _, atoms in sorted(walker.kept.items()):
            atoms.info[SOURCE] = name
            frames.append(without_labels(Frame.from_atoms(atoms)))
    return frames


def in_turns(frames: Sequence[Frame], seed: int) -> list[Frame]:
    """Shuffled so that every beginning is spread over systems, and has new elements first."""
    by_parent = defaultdict(list)
    for index in generator(seed, "turns").permutation(len(frames)):
        by_parent[frames[index].info["parent"]].append(frames[index])
    seen: set[object] = set()
    first: list[Frame] = []
    rest: list[Frame] = []
    for frame in filter(None, chain(*zip_longest(*by_parent.values()))):
        traits = {*frame.numbers.tolist(), (frame.info.get("charge", 0), frame.info.get("spin"))}
        (rest if traits <= seen else first).append(frame)
        seen |= traits
    return first + rest
