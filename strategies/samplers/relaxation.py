"""Relaxation of the atoms in a fixed cell, cut after its first k frames."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from strategies.composition import CLEAN_SLAB
from strategies.geometry import Array
from strategies.samplers.lbfgs import minimise
from strategies.samplers.walker import Sampler, Steps, Visit, Walk, Walker
from strategies.section import Count, Positive
from strategies.systems.system import System

# As in AQCat25, a few steps of relaxation do not change what these are.
LASTING_KINDS = (CLEAN_SLAB, "rattled", "ts")


class Relaxation(Sampler):
    name = "relax"
    steps: Count = 300  # frames at most, the start included
    fmax: Positive = 0.03  # eV/Å
    max_move: Positive = 0.2  # Å
    keep: Literal["all", "last"] = "all"

    def kind(self, system: System) -> str:
        return system.kind if system.kind in LASTING_KINDS else "relaxation"

    def walks(self, system: System, rng: np.random.Generator) -> Sequence[Walk]:
        return [self._walk]

    def _walk(self, walker: Walker) -> Steps[str]:
        def visit(positions: Array) -> Steps[Visit]:
            here = yield from walker.visit(positions)
            if self.keep == "all":
                walker.keep(here)
            return here

        start = walker.atoms.positions
        lowest, converged = yield from minimise(visit, start, self.fmax, self.steps, self.max_move)
        walker.keep(lowest)
        return "converged" if converged else "cut"
