"""The selectors. A new one is a `Rule`, and one entry below."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from strategies.selection.coverage import direct, farthest, lcmd
from strategies.selection.information import information
from strategies.selection.pool import Rule
from strategies.selection.ranking import committee, force_stratified


class Selector(NamedTuple):
    rule: Rule | None  # None draws at random, and needs no model
    needs_forces: bool = False


RANDOM, COMMITTEE, DEFAULT = "random", "committee", "information"
SELECTORS = {
    DEFAULT: Selector(information),
    "lcmd": Selector(lcmd),
    "farthest": Selector(farthest),
    "direct": Selector(direct),
    COMMITTEE: Selector(committee, needs_forces=True),
    "force_stratified": Selector(force_stratified, needs_forces=True),
    RANDOM: Selector(None),
}


def selector_name(name: str) -> str:
    if (spelled := name.lower().replace("-", "_")) not in SELECTORS:
        raise ValueError(f"'{name}' is not a selector; choose from {', '.join(SELECTORS)}")
    return spelled


SelectorName = Annotated[str, AfterValidator(selector_name)]
