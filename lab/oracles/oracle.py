"""What every oracle is: settings, and a way from a structure to its label."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from ase import Atoms
from pydantic import Field, field_validator

from lab.data.frame import Array
from lab.files import digest
from lab.oracles.filters import Filters
from strategies.samplers.md import Dynamics
from strategies.samplers.registry import AnySampler
from strategies.samplers.relaxation import Relaxation
from strategies.samplers.walker import Sampler
from strategies.section import Count, Positive, Section, Whole

# Why a calculation gave no label.
ERROR, CRASHED, TIME_LIMIT, NOT_CONVERGED = "error", "crashed", "time limit", "not converged"
UNREADABLE = "unreadable output"
FAILURES = ERROR, CRASHED, TIME_LIMIT, NOT_CONVERGED, UNREADABLE


@dataclass(frozen=True)
class Label:
    results: dict[str, Any] = field(default_factory=dict)  # as an ASE calculator holds them
    info: dict[str, Any] = field(default_factory=dict)  # what else the code reported
    failure: str | None = None
    detail: str = ""  # of the failure
    core_seconds: float | None = None  # None: as timed from outside
    positions: Array | None = None  # of a step that the code took by itself


# (a structure, an empty folder to work in) -> its label, and those of any steps taken from it
Calculation = Callable[[Atoms, Path], list[Label]]


class Oracle(Section):
    # What a label costs. CPU time does not grow on a busy machine, but misses other processes.
    clock: ClassVar[Literal["cpu", "wall", "none"]] = "cpu"
    # Parameters that change how the answer is reached, and not the answer.
    aids: ClassVar[frozenset[str]] = frozenset()

    name: str
    fidelity: str | None = None
    cores: Count = 1
    time_limit: Annotated[Positive, Field(le=1e6)] = 86_400.0  # seconds for one calculation
    retries: Annotated[Whole, Field(le=100)] = 1  # after an error or a crash
    retry_failed: bool = False  # those of earlier commands
    follow: AnySampler | None = None
    seed: Whole = 0  # of an MD that it follows
    filters: Filters = Filters()

    @field_validator("follow")
    @classmethod
    def _stepwise(cls, sampler: Sampler | None) -> Sampler | None:
        if not isinstance(sampler, Relaxation | Dynamics | None):
            raise ValueError(
                "an oracle follows `relax` or `md`; other samplers are for `lab propose`"
            )
        if sampler and sampler.bias_depth:
            raise ValueError("an oracle has no uncertainty to be biased by")
        return sampler

    @property
    def threads(self) -> int:
        """Of each process. A code that runs under MPI spends its cores on ranks instead."""
        return self.cores

    @abstractmethod
    def start(self, atoms: Atoms) -> Calculation:
        """For this structure, and for the steps that follow from it."""

    def check_installed(self) -> None:
        """Raises `InputError` for what would fail on every structure."""

    def check(self, atoms: Atoms) -> None:
        """Raises `InputError` if the oracle cannot take this structure."""

    def usual_gas(self) -> dict[str, float]:
        """eV per atom: published gas references for these settings, if there are any."""
        return {}

    def method(self) -> dict[str, Any]:
        """All that decides a label's value, besides the structure."""
        settings = self.model_dump(mode="json", exclude=set(Oracle.model_fields) - {"name"})
        if parameters := settings.pop("parameters", None):
            settings["parameters"] = {
                k: v for k, v in parameters.items() if k.lower() not in self.aids
            }
        return {key: value for key, value in settings.items() if value != {}}

    def fidelity_name(self) -> str:
        """Other settings get another name, as their energies are on another scale."""
        usual = type(self)(name=self.name).method() == self.method()
        return self.fidelity or (self.name if usual else f"{self.name}-{digest(self.method())[:6]}")


def multiplicity(atoms: Atoms) -> int:
    """The stated one, or the lowest possible."""
    electrons = int(atoms.numbers.sum()) - atoms.info.get("charge", 0)
    return int(atoms.info.get("spin") or 1 + electrons % 2)
