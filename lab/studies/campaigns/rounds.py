"""The log of a campaign. What a round has decided is on disk before any money is spent on it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from lab.data.frame import Frame
from lab.data.journal import Journal
from lab.files import read_record, write_record

RECORD = "round.json"


@dataclass
class Notes:
    """Filled stage by stage."""

    settings: dict[str, Any] = field(default_factory=dict)  # that it picked with
    n_candidates: int = 0
    efforts: dict[str, float] = field(default_factory=dict)  # share of each sampler's walkers sent
    yields: dict[str, float] = field(default_factory=dict)  # each one's picks, per effort
    core_hours: dict[str, float] = field(default_factory=dict)  # of each stage but labelling
    labels: list[str] | None = None  # keys of all that its model trains on
    trials: list[str] = field(default_factory=list)  # its model, then any others of a committee
    row: dict[str, Any] | None = None


class Round:
    def __init__(self, folder: Path) -> None:
        self.folder, self.has_picked = folder, (folder / RECORD).exists()
        self.notes = Notes(**read_record(folder / RECORD)) if self.has_picked else Notes()
        self.picks = list(Journal(folder).frames(["picks"])) if self.has_picked else []

    def pick(self, picks: Sequence[Frame]) -> None:
        """Each names the `fidelity` and `label_key` that it is to get."""
        Journal(self.folder).commit("picks", picks)
        self.picks, self.has_picked = list(picks), True
        self.save()

    def save(self) -> None:
        write_record(self.folder / RECORD, asdict(self.notes))


class Arm:
    """One line of rounds, each starting from the model of the one before."""

    def __init__(self, folder: Path, name: str, method: str) -> None:
        self.folder, self.name, self.method = folder / name, name, method
        begun = (Round(self.folder / str(number)) for number in count())
        self.rounds = list(takewhile(lambda round: round.has_picked, begun))

    def round(self, number: int) -> Round:
        if number == len(self.rounds):
            self.rounds.append(Round(self.folder / str(number)))
        return self.rounds[number]

    @property
    def picks(self) -> Iterator[Frame]:
        return (frame for round in self.rounds for frame in round.picks)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [round.notes.row for round in self.rounds if round.notes.row]
