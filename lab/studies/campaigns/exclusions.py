"""What a campaign must never label: a list that users may edit, and that failures are added to."""

from collections.abc import Iterable
from pathlib import Path

from lab.data.frame import Frame
from lab.data.slabs import hill_formula
from lab.files import atomic
from lab.locks import locked
from lab.objects import fetch
from lab.oracles.keys import structure_key

FILE = "excluded.txt"
NAMES = "sid", "parent", "slab_id", "adsorbate", "group"


class Exclusions:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE

    def _text(self) -> str:
        path = fetch(self.path)
        return path.read_text("utf-8-sig", errors="replace") if path.exists() else ""

    def entries(self) -> set[str]:
        return {line.partition(" #")[0].strip() for line in self._text().splitlines()} - {""}

    def add(self, reasons: dict[str, str]) -> None:
        with locked(self.path.with_name(f".{FILE}.lock")):
            listed = self.entries()
            if new := [f"{name} # {why}" for name, why in reasons.items() if name not in listed]:
                with atomic(self.path) as partial:
                    lines = [*self._text().splitlines(), *new]
                    partial.write_text("".join(f"{line}\n" for line in lines), "utf-8")

    def add_rejected(self, labels: Iterable[Frame]) -> None:
        self.add(
            {
                structure_key(label): f"{reason}, from {label.info.get('parent')}"
                for label in labels
                if (reason := label.info.get("rejected_for"))
            }
        )

    def allowed(self, frames: Iterable[Frame], spared: Iterable[Frame] = ()) -> list[Frame]:
        """The `spared` are not barred by their own keys."""
        listed = self.entries() - set(map(structure_key, spared))
        return [frame for frame in frames if not listed or listed.isdisjoint(_names(frame))]


def _names(frame: Frame) -> list[str]:
    given = [str(frame.info[key]) for key in NAMES if key in frame.info]
    return [*given, hill_formula(frame.numbers), structure_key(frame)]
