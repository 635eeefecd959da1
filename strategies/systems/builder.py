"""What all kinds of starting structure share: a state, adsorbates, and bonds to change."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from models.errors import InputError
from strategies.bonds import BondChange
from strategies.composition import CLEAN_SLAB
from strategies.draws import generator
from strategies.section import Count, Listed, Many, Section, Whole
from strategies.systems.adsorbates import Adsorbate
from strategies.systems.placement import placements
from strategies.systems.system import Reader, System

Pairs = list[tuple[Whole, Whole]]


class Builder(Section):
    key: ClassVar[str]  # the setting that names this kind
    charge: int | None = None
    spin: Count | None = None
    adsorbates: Listed[Adsorbate] = []
    placement: Literal["random", "heuristic"] = "random"
    sites: Many | None = None  # for each adsorbate; by default one random site, or every heuristic
    clean: bool = False  # the bare slab too
    form: Pairs = []
    break_: Annotated[Pairs, Field(alias="break")] = []

    @abstractmethod
    def structures(self, read: Reader, rng: np.random.Generator) -> Iterable[System]: ...

    def systems(self, read: Reader, seed: int) -> Iterator[System]:
        for bare in self.structures(read, generator(seed, f"{self.key} {getattr(self, self.key)}")):
            if self.clean or not self.adsorbates:
                is_reference = bool(self.adsorbates)
                yield replace(bare, kind=CLEAN_SLAB) if is_reference else self._finished(bare)
            for adsorbate in self.adsorbates:
                rng = generator(seed, f"{bare.identity} {adsorbate.label}")
                placed = placements(
                    bare, adsorbate.build(read, rng), self.placement, self.sites, rng
                )
                yield from map(self._finished, placed)

    def _finished(self, system: System) -> System:
        for atoms in (system.atoms, *system.later):
            atoms.info.update(self.model_dump(include={"charge", "spin"}, exclude_none=True))
        change = BondChange.of(self.form, self.break_)
        for i, j in change.pairs:
            if i == j or j >= len(system.atoms) or change.pairs.count((i, j)) > 1:
                raise InputError(
                    f"{system.name}: [{i}, {j}] cannot be formed or broken. Name each pair once, by"
                    f" two different atoms from 0 to {len(system.atoms) - 1}."
                )
        return replace(system, change=change) if change.pairs else system
