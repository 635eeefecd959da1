"""Molecular dynamics by the BAOAB splitting, which without friction is velocity Verlet."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from ase import Atoms, units
from pydantic import Field

from strategies.geometry import Array, lengths
from strategies.samplers.walker import Sampler, Steps, UnsoundError, Walk, Walker
from strategies.section import Amount, Count, Many, Positive, Several
from strategies.systems.system import System

LONGEST_MOVE = 0.5  # Å in one step: a hydrogen atom with 13 eV, at 1 fs


class Dynamics(Sampler):
    name = "md"
    temperature: Annotated[Several[Amount], Field(max_length=2)] = [300.0]  # K; two make a ramp
    steps: Count = 1000
    timestep: Positive = 1.0  # fs
    ensemble: Literal["langevin", "nve"] = "langevin"
    friction: Positive = 0.01  # 1/fs
    every: Count = 10
    walkers: Many = 1
    bias: Annotated[Amount, Field(le=10)] = 0.0

    @property
    def bias_depth(self) -> float:
        return self.bias

    def unbiased(self) -> Self:
        return self.model_copy(update={"bias": 0.0})

    def kind(self, system: System) -> str:
        return "md"

    def walks(self, system: System, rng: np.random.Generator) -> Sequence[Walk]:
        return [self._walk] * self.walkers

    def _walk(self, walker: Walker) -> Steps[str]:
        atoms = walker.atoms
        masses, dt = atoms.get_masses()[:, None], self.timestep * units.fs
        thermal = np.sqrt(units.kB * masses)  # spread of momenta at 1 K
        decay = np.exp(-self.friction * self.timestep)
        first, last = self.temperature[0], self.temperature[-1]

        def drawn(temperature: float) -> Array:
            return thermal * temperature**0.5 * walker.rng.standard_normal((len(masses), 3))

        here = yield from walker.visit(atoms.positions)
        momenta = drawn(first)
        if not atoms.constraints:
            momenta -= masses * momenta.sum(axis=0) / masses.sum()
        for step in range(1, self.steps + 1):
            before = momenta = _allowed(atoms, momenta + dt / 2 * here.forces)
            if self.ensemble == "langevin":
                temperature = first + (last - first) * step / self.steps
                momenta = _allowed(atoms, decay * momenta + drawn((1 - decay**2) * temperature))
            move = dt / 2 * (before + momenta) / masses
            if lengths(move).max() > LONGEST_MOVE:
                raise UnsoundError("atoms flew apart")
            aim = here.positions + move
            here = yield from walker.visit(aim)
            held_back = masses * (here.positions - aim) / dt  # by the constraints, as in RATTLE
            momenta = _allowed(atoms, momenta + held_back + dt / 2 * here.forces)
            if step % self.every == 0 or step == self.steps:
                walker.keep(here).set_array("momenta", momenta)
        return "finished"


def _allowed(atoms: Atoms, momenta: Array) -> Array:
    for constraint in atoms.constraints:
        if not hasattr(constraint, "adjust_potential_energy"):  # a spring forbids no motion
            constraint.adjust_momenta(atoms, momenta)
    return momenta
