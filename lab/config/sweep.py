"""A sweep: a recipe, and a space of changes to it."""

from itertools import product
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from lab.config.recipe import Recipe
from strategies.section import Count, Positive, Section, Whole

MAX_TRIALS = 20_000
RANGES = ("uniform", "loguniform", "randint")
SWEPT_SECTIONS = ("compose", "model", "train", "init")


class Axis(Section):
    """The values of one setting: listed, or drawn between two bounds (both included)."""

    kind: Literal["choice", "uniform", "loguniform", "randint"]
    values: list[Any] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {"kind": "choice", "values": value if isinstance(value, list) else [value]}
        if len(value) != 1 or set(value) - {*RANGES, "choice"}:
            raise ValueError(
                f"give a list of values, or one of {', '.join(RANGES)} with two bounds"
            )
        ((kind, values),) = value.items()
        return {"kind": kind, "values": values}

    @model_validator(mode="after")
    def _bounds(self) -> Self:
        if self.kind == "choice":
            if any(value in self.values[:index] for index, value in enumerate(self.values)):
                raise ValueError("a value is listed twice")
            return self
        number = int if self.kind == "randint" else int | float
        if len(self.values) != 2 or not all(isinstance(value, number) for value in self.values):
            raise ValueError(f"{self.kind} takes two numbers, [low, high]")
        if not self.values[0] < self.values[1] or (
            self.kind == "loguniform" and self.values[0] <= 0
        ):
            raise ValueError("low must be below high, and above zero for loguniform")
        return self

    @model_serializer
    def _as_written(self) -> Any:
        return self.values if self.kind == "choice" else {self.kind: self.values}

    def holds(self, value: Any) -> bool:
        if self.kind == "choice":
            return value in self.values
        return isinstance(value, int | float) and self.values[0] <= value <= self.values[1]


def dotted_space(space: Any, prefix: str = "") -> Any:
    """`compose: {n_slabs: [..]}` means the same as `compose.n_slabs: [..]`."""
    if not isinstance(space, dict):
        return space or {}
    flat = {}
    for key, value in space.items():
        if isinstance(value, dict) and f"{prefix}{key}" in (
            *SWEPT_SECTIONS,
            "compose.kinds",
            "select",
        ):
            flat.update(dotted_space(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


class Search(Section):
    method: Literal["grid", "optuna"] | None = None  # None: a grid, unless an axis is a range
    trials: Count | None = None
    seed: Whole = 0
    stop_early: bool = False
    core_hours: Positive | None = None  # for training, over all trials

    @model_validator(mode="before")
    @classmethod
    def _bare_method(cls, value: Any) -> Any:
        return {"method": value} if isinstance(value, str) else value


class Sweep(Recipe):
    swept: ClassVar[tuple[str, ...]] = SWEPT_SECTIONS

    space: Annotated[dict[str, Axis], BeforeValidator(dotted_space)] = {}
    search: Search = Search()
    seeds: Annotated[list[Whole], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        for key, axis in self.space.items():
            if key.split(".")[0] not in self.swept:
                raise ValueError(
                    f"space: '{key}' cannot be swept; sweep keys of {', '.join(self.swept)},"
                    " and list seeds under `seeds`"
                )
            if self.is_grid and axis.kind != "choice":
                raise ValueError(
                    f"space: '{key}' is a range, which a grid cannot cover; list values, or use"
                    " optuna"
                )
        if self.is_grid and self.search.trials is not None and self.search.method is None:
            raise ValueError("search: `trials` needs `method: optuna`")
        if self.seeds and len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is listed twice")
        if (count := self.n_points * len(self.all_seeds)) > MAX_TRIALS:
            raise ValueError(
                f"space: {count} trials are more than the limit of {MAX_TRIALS}; use optuna with"
                " fewer"
            )
        return self

    @property
    def all_seeds(self) -> list[int]:
        return self.seeds or [self.seed]

    @property
    def _listed_only(self) -> bool:
        return all(axis.kind == "choice" for axis in self.space.values())

    @property
    def is_grid(self) -> bool:
        return self.search.method == "grid" or (self.search.method is None and self._listed_only)

    @property
    def n_points(self) -> int:
        """Settings to try; each is trained once per seed."""
        sizes = (
            a.values[1] - a.values[0] + 1 if a.kind == "randint" else len(a.values)
            for a in self.space.values()
        )
        finite = all(axis.kind in ("choice", "randint") for axis in self.space.values())
        size: int = prod(sizes) if finite else MAX_TRIALS + 1
        return size if self.is_grid else min(size, self.search.trials or 20)

    def grid(self) -> list[dict[str, Any]]:
        """Every combination of listed values, and of the bounds of ranges."""
        combinations = product(*(axis.values for axis in self.space.values()))
        return [dict(zip(self.space, values, strict=True)) for values in combinations]
