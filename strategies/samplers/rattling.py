"""Random displacements: plain as in AQCat25, or chosen by energy as in OMol25."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from ase import units

from strategies.geometry import Array, overlaps
from strategies.samplers.walker import Sampler, Steps, UnsoundError, Walk, Walker
from strategies.section import Many, Positive, Several
from strategies.systems.system import System

REDRAWS = 100


class Rattling(Sampler):
    name = "rattle"
    needs_potential = False
    count: Many = 4
    sigma: Several[Positive] = [0.05, 0.1, 0.15, 0.2]  # Å per coordinate, taken in turn
    atoms: Literal["all", "adsorbate"] = "all"

    def kind(self, system: System) -> str:
        return "rattled"

    def walks(self, system: System, rng: np.random.Generator) -> Sequence[Walk]:
        return [self._walk] if self.atoms == "all" or system.adsorbate.any() else []

    def _walk(self, walker: Walker) -> Steps[str]:
        yield from ()
        for step in range(self.count):
            walker.keep_positions(step, self._rattled(walker, step))
        return "finished"

    def _rattled(self, walker: Walker, turn: int) -> Array:
        start = walker.system.atoms.positions
        moving = walker.system.adsorbate[:, None] if self.atoms == "adsorbate" else 1
        for _ in range(REDRAWS):
            noise = walker.rng.normal(0, self.sigma[turn % len(self.sigma)], start.shape)
            walker.atoms.set_positions(start + moving * noise)
            if not overlaps(walker.atoms):
                return walker.atoms.get_positions()
        raise UnsoundError("atoms overlapped")


class BoltzmannRattling(Rattling):
    name = "boltzmann"
    needs_potential = True
    count: Many = 5
    sigma: Several[Positive] = [0.2]
    candidates: Many = 1000
    temperature: Positive = 500.0  # K

    def _walk(self, walker: Walker) -> Steps[str]:
        visits = []
        for turn in range(max(self.candidates, self.count)):
            positions = self._rattled(walker, turn)
            with suppress(UnsoundError):
                visits.append((yield from walker.visit(positions)))
        # The largest log weights plus Gumbel noise are a weighted draw without replacement.
        weights = np.array([-visit.energy / (units.kB * self.temperature) for visit in visits])
        for index in np.argsort(-weights - walker.rng.gumbel(size=len(visits)))[: self.count]:
            walker.keep(visits[index])
        return "finished" if len(visits) >= self.count else "too few candidates were sound"
