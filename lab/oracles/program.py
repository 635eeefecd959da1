"""Oracles that are programs of their own, with a folder of input and output for each run."""

import shlex
import shutil
import subprocess
from abc import abstractmethod
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.io.formats import open_with_compression

from lab.oracles.oracle import ERROR, UNREADABLE, Calculation, Label, Oracle
from models.errors import InputError

ENDED = "ENDED"  # a file that says that no more output will come
TAKEN = "TAKEN"  # one that says that the store has this run


class Program(Oracle):
    clock = "wall"
    command: str | None = None  # {cores} is filled in
    queue: bool = False  # only write the inputs, even if the program is here

    @abstractmethod
    def usual_command(self) -> list[str] | None:
        """None if the program is not installed."""

    @abstractmethod
    def write_input(self, atoms: Atoms, folder: Path) -> None: ...

    @abstractmethod
    def output_file(self, folder: Path) -> Path: ...

    @abstractmethod
    def has_finished(self, output: str) -> bool: ...

    @abstractmethod
    def read_output(self, output: str, atoms: Atoms) -> list[Label]:
        """Every whole step, also of a run that was cut off."""

    @property
    def threads(self) -> int:
        return 1

    @property
    def takes_own_steps(self) -> bool:
        """Whether one run of the program covers a whole relaxation or MD."""
        return False

    def check_installed(self) -> None:
        self.words()

    def method(self) -> dict[str, Any]:
        return {k: v for k, v in super().method().items() if k not in ("command", "queue")}

    def words(self) -> list[str] | None:
        """The command, for no shell. None if the inputs are for the user's own queue."""
        if self.queue:
            return None
        if self.command is None:
            return self.usual_command()
        words = shlex.split(self.command.replace("{cores}", str(self.cores)))
        if not words or not (program := shutil.which(words[0])):
            raise InputError(f"command: '{self.command}' starts with no program that can be found.")
        return [str(Path(program).absolute()), *words[1:]]

    def collect(self, atoms: Atoms, folder: Path) -> list[Label] | None:
        """None while output may still come."""
        names = self.output_file(folder), Path(f"{self.output_file(folder)}.gz")
        output = next((_text(path) for path in names if path.exists()), "")
        if not ((folder / ENDED).exists() or self.has_finished(output)):
            return None
        try:
            labels = self.read_output(output, atoms)
        except Exception as error:  # ASE's parsers raise all kinds
            return [Label(failure=UNREADABLE, detail=repr(error))]
        return labels or [Label(failure=ERROR, detail="its output holds no energy with forces")]

    def start(self, atoms: Atoms) -> Calculation:
        words = self.words()
        assert words is not None

        def calculate(atoms: Atoms, folder: Path) -> list[Label]:
            self.write_input(atoms, folder)
            subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, check=False)
            (folder / ENDED).touch()
            return self.collect(atoms, folder) or []

        return calculate


def _text(path: Path) -> str:
    with open_with_compression(str(path), "rb") as file:
        return file.read().decode(errors="replace").replace("\r\n", "\n")
