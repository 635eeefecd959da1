"""The artificial force induced reaction method, as OMol25 runs it, and without a product."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from strategies.bonds import BROKEN, FORMED, HALFWAY, BondChange, bonds, species
from strategies.geometry import Array, MinimumImage, lengths, radii_sums
from strategies.samplers.lbfgs import minimise
from strategies.samplers.path_frames import informative_frames
from strategies.samplers.trial_reactions import trial_reactions
from strategies.samplers.walker import Sampler, Steps, UnsoundError, Visit, Walk, Walker
from strategies.section import Count, Positive, Whole
from strategies.systems.system import System

REACH = 5.0  # Å beyond which a broken bond is pushed no further
MAX_MOVE = 0.1  # Å; short, so that the path has frames near the barrier
NUDGE = 0.01  # Å; forces along bonds would never break the symmetry of a start
REACTED, NO_REACTION = "reacted", "no reaction"


class Path(NamedTuple):
    direction: str
    visits: list[Visit]  # without the artificial force
    outcome: str
    # Where the bonds are nearest to half changed. A strong force can strain the ends of a path
    # above its barrier, so the highest frame alone may miss the transition state.
    crossing: Visit | None


class Afir(Sampler):
    name = "afir"
    direction: Literal["both", "forward", "reverse"] = "both"
    first_force: Positive = 0.1  # eV/Å
    force_step: Annotated[Positive, Field(ge=0.001)] = 0.2
    max_force: Annotated[Positive, Field(le=50)] = 4.0
    fmax: Positive = 0.15  # eV/Å at which a stage ends
    stage_steps: Count = 50
    frames: Count | None = 12  # at most, for each reaction
    explore: Annotated[Whole, Field(le=10_000)] = 8  # reactions to try on a system that names none

    @model_validator(mode="after")
    def _has_a_stage(self) -> Self:
        if self.first_force >= self.max_force:
            raise ValueError("first_force must be below max_force")
        return self

    def kind(self, system: System) -> str:
        return "afir"

    def walks(self, system: System, rng: np.random.Generator) -> Sequence[Walk]:
        if system.change.pairs:
            return [self._follow]
        trials = trial_reactions(system, self.explore, rng)
        return [partial(self._try, change=change) for change in trials]

    def _follow(self, walker: Walker) -> Steps[str]:
        """Without a product, the way back starts where the way there ended."""
        system, paths = walker.system, []
        product = system.later[-1].positions if system.later else None
        if self.direction != "reverse" or product is None:
            paths.append((yield from self._push(walker, "forward", system.change)))
            if product is None and paths[0].outcome == REACTED:
                product = (yield from self._settle(walker, paths[0])).positions
        if self.direction != "forward" and product is not None:
            walker.atoms.positions = product
            paths.append((yield from self._push(walker, "reverse", system.change.reversed())))
        self._keep(walker, paths, system.change)
        return REACTED if any(path.outcome == REACTED for path in paths) else paths[0].outcome

    def _try(self, walker: Walker, change: BondChange) -> Steps[str]:
        """What counts is the reaction that lasts once the force is gone, whichever it is."""
        start, end = walker.system.atoms, walker.system.atoms.copy()
        path = yield from self._push(walker, "forward", change)
        if path.outcome in (REACTED, NO_REACTION):
            last = yield from self._settle(walker, path)
            end.positions = last.positions
            found, before = BondChange.between(start, end), bonds(start)
            path = path._replace(outcome=REACTED if found.pairs else NO_REACTION)
            if found.pairs:
                change, zero = found, path.visits[0].energy
                walker.findings.update(
                    reactant=species(start, before),
                    product=species(end, before - set(found.broken) | set(found.formed)),
                    reaction_energy=last.energy - zero,
                    highest_energy=max(visit.energy for visit in path.visits) - zero,
                )
        self._keep(walker, [path], change)
        return path.outcome

    def _push(self, walker: Walker, direction: str, change: BondChange) -> Steps[Path]:
        """Relaxes under ever stronger constant forces, until all bonds have changed."""
        atoms, pairs, image = walker.atoms, np.array(change.pairs), MinimumImage(walker.atoms)
        forming, radii = (
            np.arange(len(pairs)) < len(change.formed),
            radii_sums(atoms.numbers, pairs),
        )
        visits: list[Visit] = []

        def spans(positions: Array) -> Array:
            return image(positions[pairs[:, 1]] - positions[pairs[:, 0]])

        def ratios(visit: Visit) -> Array:
            return lengths(spans(visit.positions)) / radii

        def has_reacted(visit: Visit) -> bool:
            return bool(np.where(forming, ratios(visit) < FORMED, ratios(visit) > BROKEN).all())

        def ended(outcome: str, last: float = np.inf) -> Path:
            path = [visit for visit in visits if visit.step <= last]
            crossing = min(path, key=lambda v: lengths(ratios(v) - HALFWAY), default=None)
            return Path(direction, path, outcome, crossing)

        def biased(positions: Array, force: float) -> Steps[Visit]:
            if not (visits and positions is visits[-1].positions):  # a stage starts where one ended
                visits.append((yield from walker.visit(positions)))
            here = visits[-1]
            vectors = spans(here.positions)
            distances = lengths(vectors)
            slopes = force * np.where(forming, 1.0, -1.0 * (distances < REACH))
            energy = force * np.where(forming, distances, -distances.clip(max=REACH)).sum()
            pulls, pushes = (slopes / distances)[:, None] * vectors, np.zeros_like(here.forces)
            np.add.at(pushes, pairs[:, 0], pulls)
            np.add.at(pushes, pairs[:, 1], -pulls)
            for constraint in atoms.constraints:
                if not hasattr(constraint, "adjust_potential_energy"):  # a spring is in `here`
                    constraint.adjust_forces(atoms, pushes)
            return here._replace(energy=here.energy + energy, forces=here.forces + pushes)

        positions = atoms.get_positions()
        positions[pairs.ravel()] += walker.rng.normal(0, NUDGE, (pairs.size, 3))
        for force in np.arange(self.first_force, self.max_force, self.force_step):
            stage, begun = partial(biased, force=force), len(visits)
            try:
                lowest, _ = yield from minimise(
                    stage, positions, self.fmax, self.stage_steps, MAX_MOVE
                )
            except UnsoundError as error:
                return ended(str(error))
            if has_reacted(lowest):
                return ended(REACTED, lowest.step)
            # The force that clears a high barrier may go on to tear the product apart.
            if products := [visit for visit in visits[begun:] if has_reacted(visit)]:
                return ended(REACTED, min(products, key=lambda visit: visit.energy).step)
            positions = lowest.positions
        return ended(NO_REACTION)

    def _settle(self, walker: Walker, path: Path) -> Steps[Visit]:
        """Adds the end of a relaxation without the artificial force to the path."""
        start = path.visits[-1].positions
        try:
            lowest, _ = yield from minimise(walker.visit, start, 0.05, 4 * self.stage_steps, 0.2)
        except UnsoundError:
            return path.visits[-1]
        path.visits.append(lowest)
        return lowest

    def _keep(self, walker: Walker, paths: list[Path], change: BondChange) -> None:
        system = walker.system
        walker.findings.update(
            {path.direction: path.outcome for path in paths}, bonds=change.describe(system.atoms)
        )
        # On a slab, the many atoms at rest would hide the few that react.
        watched = (
            system.adsorbate.copy() if system.atoms.pbc.any() else np.ones(len(system.atoms), bool)
        )
        watched[np.ravel(change.pairs)] = True
        crossings = [path.crossing for path in paths if path.crossing]
        chosen = informative_frames(
            [path.visits for path in paths],
            crossings,
            watched,
            not system.atoms.pbc.any(),
            self.frames,
        )
        for path in paths:
            for visit in path.visits:
                if visit.step in chosen:
                    walker.keep(
                        visit,
                        sid=f"{walker.name}-{path.direction}",
                        group=system.atoms.info.get("group", walker.name),
                        direction=path.direction,
                        outcome=path.outcome,
                    )
