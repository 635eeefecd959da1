"""What every sampler is made of.

A walk is a generator: it yields positions, and is sent their energy and forces. So it reads like a
plain loop, yet one engine can batch many walks on a model, and an oracle can drive one alone.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from ase import Atoms

from strategies.draws import generator, short_name
from strategies.geometry import Array
from strategies.section import Section
from strategies.systems.system import System

Result = TypeVar("Result")
Steps = Generator[Array, tuple[float, Array], Result]
Walk = Callable[["Walker"], Steps[str]]  # returns how it ended
RESCUED, RESCUE_SPACING = 3, 4  # frames kept from before a failure, and the steps between them


class UnsoundError(Exception):
    """Raised inside a walk whose last positions exploded, overlapped or gave no number."""


class Visit(NamedTuple):
    step: int
    positions: Array  # [atoms, 3] Å
    energy: float  # eV
    forces: Array  # [atoms, 3] eV/Å, with constraints applied


class Sampler(Section):
    name: ClassVar[str]
    needs_potential: ClassVar[bool] = True

    @abstractmethod
    def walks(self, system: System, rng: np.random.Generator) -> Sequence[Walk]:
        """None if the sampler does not apply to the system."""

    @abstractmethod
    def kind(self, system: System) -> str:
        """Of the frames."""

    @property
    def bias_depth(self) -> float:
        """eV that an atom may gain from the model's uncertainty."""
        return 0.0

    def unbiased(self) -> Self:
        return self

    def send_out(self, system: System, seed: int) -> Iterator["Walker"]:
        """Each draws from its own stream, and a longer walk begins like a shorter one."""
        settings = self.model_dump_json(exclude={"steps", "walkers"}, exclude_defaults=True)
        identity = short_name(system.identity, self.name, settings, seed)
        for number, walk in enumerate(self.walks(system, generator(seed, identity))):
            yield Walker(system, self, walk, f"{system.name}-{self.name}-{identity}-{number}", seed)


class Walker:
    """One walk from one system, with the frames that it keeps."""

    def __init__(self, system: System, sampler: Sampler, walk: Walk, name: str, seed: int) -> None:
        self.system, self.sampler, self.name, self.seed = system, sampler, name, seed
        self.atoms = system.atoms.copy()  # where the walk is now
        self.rng = generator(seed, name)
        self.step = 0  # evaluations so far
        self.kept: dict[int, Atoms] = {}  # by step
        self.outcome = ""
        self.findings: dict[str, Any] = {}  # for the report
        self._recent: deque[Visit] = deque(maxlen=(RESCUED - 1) * RESCUE_SPACING + 1)
        self._walk = walk

    @cached_property
    def _steps(self) -> Steps[str]:
        return self._walk(self)

    def __getstate__(self) -> dict[str, Any]:
        """It can be sent to another process before its walk, or after."""
        return {name: value for name, value in vars(self).items() if name != "_steps"}

    def advance(self, answer: tuple[float, Array] | UnsoundError | None = None) -> Array | None:
        """Answers the last request, and gives the next positions. None once the walk has ended."""
        try:
            if isinstance(answer, UnsoundError):
                return self._steps.throw(answer)
            return next(self._steps) if answer is None else self._steps.send(answer)
        except StopIteration as end:
            self.outcome = end.value
        except UnsoundError as error:
            self.outcome = str(error)
            for visit in list(self._recent)[::-RESCUE_SPACING]:
                self.keep(visit, stopped_by=self.outcome)
        return None

    def visit(self, positions: Array) -> Steps[Visit]:
        """Moves as near to `positions` as the constraints allow, and evaluates there."""
        atoms = self.atoms
        atoms.set_positions(positions)
        positions, step = atoms.get_positions(), self.step
        self.step += 1
        energy, forces = yield positions
        forces = forces.copy()
        for constraint in atoms.constraints:
            constraint.adjust_forces(atoms, forces)
            if hasattr(constraint, "adjust_potential_energy"):  # a spring
                energy += constraint.adjust_potential_energy(atoms)
        self._recent.append(Visit(step, positions, energy, forces))
        return self._recent[-1]

    def keep(self, visit: Visit, **info: Any) -> Atoms:
        return self.keep_positions(
            visit.step, visit.positions, predicted_energy=visit.energy, **info
        )

    def keep_positions(self, step: int, positions: Array, **info: Any) -> Atoms:
        if step not in self.kept:
            self.kept[step] = self.frame(step, positions)
        self.kept[step].info.update(info)
        return self.kept[step]

    def frame(self, step: int, positions: Array) -> Atoms:
        """The system at these positions, with its origin in `info`."""
        atoms = self.system.atoms.copy()
        atoms.positions = positions
        atoms.info.update(
            sid=self.name,
            fid=step,
            kind=self.sampler.kind(self.system),
            sampler=self.sampler.name,
            parent=self.system.name,
            step=step,
            seed=self.seed,
        )
        return atoms
