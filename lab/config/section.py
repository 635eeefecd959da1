"""What all parts of a config share: unknown keys are refused, and numbers are checked."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_no_boolean), Field(ge=0, le=10**12)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, BeforeValidator(_no_boolean), Field(ge=0)]
Share = Annotated[Amount, Field(le=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, value: Any) -> Any:
        return {} if value is None else value
