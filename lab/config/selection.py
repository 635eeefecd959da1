"""The settings of selection, in `lab select` and in a campaign."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from strategies.section import Count, Listed, Many, Positive, Section, Whole
from strategies.selection.registry import DEFAULT, SelectorName


class Request(Section):
    n: Many
    to: str
    method: SelectorName = DEFAULT
    core_hours: Positive | None = None
    seed: Whole = 0


class SelectSettings(Section):
    method: SelectorName = DEFAULT
    per_round: Many = 50
    first_round: Many | None = None  # labels of rattled starts; None: as many as per round
    target: Listed[str] = []  # structures like those that the model is for
    committee_size: Annotated[Count, Field(ge=2, le=32)] = 4
    # The share of a round's labels that must be in before it may go on without the slow ones.
    quorum: Annotated[Positive, Field(le=1)] = 0.75

    @model_validator(mode="before")
    @classmethod
    def _bare_method(cls, value: Any) -> Any:
        return {"method": value} if isinstance(value, str) else value
