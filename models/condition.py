"""What a structure's energy depends on besides its geometry."""

from typing import NamedTuple

UNNAMED_FIDELITY = "default"  # what training calls data that states none


class State(NamedTuple):
    """Of a whole structure. Changing it costs an energy that does not grow with the structure."""

    charge: int
    spin: int | None

    @property
    def distance(self) -> tuple[int, int, int]:
        """From the neutral ground state, to sort by."""
        return abs(self.charge), self.spin or 0, self.charge


class Condition(NamedTuple):
    """None where it is not stated."""

    fidelity: str | None = None
    is_spin_off: bool | None = None
    charge: int = 0
    spin: int | None = None  # multiplicity

    @property
    def state(self) -> State:
        return State(self.charge, self.spin)
