"""A proposal: every setting of `lab propose`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from ase.data import atomic_numbers
from pydantic import model_validator

from lab.config.oracle_paths import anchor_oracle
from lab.config.reading import SHIPPED, Config, Override, Raw, anchored, gather, validate
from strategies.samplers.registry import AnySampler
from strategies.section import Count, Listed, Section, Several, Whole
from strategies.systems.registry import AnyBuilder


class Proposal(Section):
    potential: str | dict[str, Any] | None = None  # as an oracle is given
    systems: Several[AnyBuilder]
    samplers: Listed[AnySampler] = []
    labelled: Listed[str] = []  # what the model was trained on, for a bias
    seed: Whole = 0
    at_once: Count = 64  # walkers
    cores: Count | None = None

    @model_validator(mode="after")
    def _has_potential(self) -> Self:
        needy = [sampler.name for sampler in self.samplers if sampler.needs_potential]
        if needy and self.potential is None:
            raise ValueError(f"{needy[0]} needs a `potential`: a model, or an oracle such as xtb")
        if any(sampler.bias_depth for sampler in self.samplers) and not self.labelled:
            raise ValueError("a bias needs `labelled`: the data that the model was trained on")
        return self

    @property
    def files(self) -> list[str]:
        places = _paths(self.model_dump()["systems"])
        return [
            p
            for entry, key in places
            for p in _as_list(entry[key])
            if p and p not in atomic_numbers
        ]


def load_proposal(config: Config, overrides: Iterable[Override]) -> Proposal:
    raw, place = gather(config, overrides, SHIPPED / "proposals", anchor_proposal)
    return validate(Proposal, raw, place)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _paths(systems: Any) -> Iterator[tuple[Raw, str]]:
    """Each entry and key under which the systems name files."""
    for entry in _as_list(systems):
        if isinstance(entry, dict):
            yield from ((entry, key) for key in ("file", "reaction", "bulk") if key in entry)
            yield from _paths(entry.get("adsorbates", []))


def anchor_proposal(raw: Raw, folder: Path) -> None:
    for entry, key in _paths(raw.get("systems")):
        entry[key] = anchored(entry[key], folder, atomic_numbers if key == "bulk" else ())
    if "potential" in raw:
        raw["potential"] = anchor_oracle(raw["potential"], folder)
    if "labelled" in raw:
        raw["labelled"] = anchored(raw["labelled"], folder)
