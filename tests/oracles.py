"""Calculators and a program that stand in for DFT codes, faults and all."""

import os
import signal
import time
from pathlib import Path

from ase.calculators.calculator import SCFError
from ase.calculators.emt import EMT


class Moody(EMT):
    """EMT that notes each call in `log`, and does what a structure's `mood` says."""

    def __init__(self, log, seconds=0.0, **state):
        super().__init__()
        self.log, self.seconds, self.state = Path(log), seconds, state

    def calculate(self, atoms, properties, system_changes):
        name, mood = atoms.info.get("name"), atoms.info.get("mood")
        is_first = not self.log.exists() or f"start {name}\n" not in self.log.read_text()
        self._note(f"start {name}")
        print(f"working on {name}", self.state, atoms.get_initial_magnetic_moments().sum().round(6))
        if mood == "hang":
            self._note(f"pid {os.getpid()}")
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(600)
        if mood == "crash" or (mood == "crash once" and is_first):
            os.kill(os.getpid(), signal.SIGKILL)
        if mood == "diverge":
            raise SCFError("no convergence in 250 iterations")
        if mood == "raise":
            raise RuntimeError("licence server is down")
        time.sleep(self.seconds)
        super().calculate(atoms, properties, system_changes)
        if mood == "blank":
            self.results["energy"] = self.results["free_energy"] = float("nan")

    def _note(self, line):
        with self.log.open("a") as file:
            file.write(line + "\n")
