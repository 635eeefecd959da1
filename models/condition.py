"""What a structure's energy depends on besides its geometry."""

from typing import NamedTuple

UNNAMED_FIDELITY = "default"  # what training calls data that states none


class Condition(NamedTuple):
    """None where it is not stated."""

    fidelity: str | None = None
    is_spin_off: bool | None = None
    charge: int = 0
    spin: int | None = None  # multiplicity
