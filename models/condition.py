"""What a structure's energy depends on besides its geometry."""

from typing import NamedTuple

UNNAMED_FIDELITY = "default"


class Condition(NamedTuple):
    fidelity: str = UNNAMED_FIDELITY
    is_spin_off: bool | None = None  # None where the data does not say
    charge: int = 0
    spin: int | None = None  # multiplicity
