"""The elements and conditions that a model was trained on, and what it assumes of new input."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from ase.data import chemical_symbols

from models.condition import UNNAMED_FIDELITY, Condition
from models.errors import InputError


@dataclass(frozen=True)
class Domain:
    elements: tuple[int, ...]  # the model's table, which may list elements that training lacked
    seen: dict[Condition, frozenset[int]] = field(hash=False)  # the elements under each condition
    default_fidelity: str = UNNAMED_FIDELITY
    any_fidelity: bool = False  # for files from elsewhere that do not say what they were trained on

    @cached_property
    def fidelities(self) -> list[str]:
        return list(dict.fromkeys(str(condition.fidelity) for condition in self.seen))

    @cached_property
    def trained_elements(self) -> frozenset[int]:
        return frozenset().union(*self.seen.values())

    @cached_property
    def values(self) -> dict[str, set[object]]:
        """The values seen for each field of the condition."""
        return {name: {getattr(c, name) for c in self.seen} for name in Condition._fields}

    def complete(self, asked: Condition, numbers: Collection[int]) -> Condition:
        """Fills what `asked` leaves open the way that the training data did."""
        fidelity = (not self.any_fidelity and asked.fidelity) or self.default_fidelity
        is_spin_off = asked.is_spin_off
        if is_spin_off is None:
            is_spin_off = self._usual_spin_treatment(fidelity, set(numbers))
        elif self.values["is_spin_off"] == {None}:
            is_spin_off = None
        # An unstated multiplicity and the lowest possible one are the same request.
        lowest = 1 + (int(sum(numbers)) - asked.charge) % 2
        spin = asked.spin
        if spin in (None, lowest) and spin not in self.values["spin"]:
            spin = lowest if lowest in self.values["spin"] else None
        return Condition(fidelity, is_spin_off, asked.charge, spin)

    def _usual_spin_treatment(self, fidelity: str, elements: set[int]) -> bool | None:
        """Spin is off only for elements that the data never treated with spin on their account."""
        by_flag: dict[bool | None, set[int]] = {}
        for condition, seen in self.seen.items():
            if condition.fidelity == fidelity:
                by_flag.setdefault(condition.is_spin_off, set()).update(seen)
        if None in by_flag or len(by_flag) < 2:
            return None if None in by_flag else next(iter(by_flag), None)
        magnetic = by_flag[False] - by_flag[True]
        return bool(magnetic) and not elements & magnetic

    def nearest(self, condition: Condition) -> Condition:
        """With each value that training never saw replaced by the plainest one that it did."""
        values = zip(Condition._fields, condition, self._plainest, strict=True)
        return Condition._make(
            value if value in self.values[name] else plain for name, value, plain in values
        )

    @cached_property
    def _plainest(self) -> Condition:
        usual = [
            condition for condition in self.seen if condition.fidelity == self.default_fidelity
        ]
        return min(usual, key=lambda c: (c.state.distance, bool(c.is_spin_off)))

    def gap(self, condition: Condition, numbers: Collection[int]) -> str | None:
        """Why the model has no ground for a prediction, if so. `condition` must be complete."""
        if unseen := set(numbers) - self.trained_elements:
            return (
                f"the model never saw {_symbols(unseen)}; it knows"
                f" {_symbols(self.trained_elements)}"
            )
        for name, value in condition._asdict().items():
            if value not in self.values[name]:
                known = ", ".join(sorted(str(v) for v in self.values[name] if v is not None))
                asked = f"a frame without {name}" if value is None else f"{name}={value}"
                return (
                    f"the model never saw {asked}; it knows"
                    f" {known or 'only frames without ' + name}"
                )
        return None

    def require(self, condition: Condition, numbers: Collection[int]) -> None:
        if gap := self.gap(condition, numbers):
            raise InputError(f"{gap}. Change the structure's info, or train on such data")


def _symbols(numbers: Collection[int]) -> str:
    return ", ".join(chemical_symbols[number] for number in sorted(numbers))
