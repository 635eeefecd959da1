"""What all parts of a config share: unknown keys are refused, and numbers are checked."""

from typing import Annotated, Any, TypeVar

from ase.data import chemical_symbols
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


def _element(symbol: str) -> str:
    if symbol not in chemical_symbols[1:]:
        raise ValueError("is not an element's symbol")
    return symbol


Whole = Annotated[int, BeforeValidator(no_boolean), Field(ge=0, le=10**12)]
Count = Annotated[Whole, Field(ge=1)]
Many = Annotated[Count, Field(le=100_000)]  # of things that are all held in memory
Amount = Annotated[float, BeforeValidator(no_boolean), Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]
Element = Annotated[str, AfterValidator(_element)]
Item = TypeVar("Item")
Listed = Annotated[list[Item], BeforeValidator(_listed)]  # one item may stand without brackets
Several = Annotated[Listed[Item], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, value: Any) -> Any:
        return {} if value is None else value
