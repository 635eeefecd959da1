"""Calculators and a program that stand in for DFT codes, faults and all."""

import os
import signal
import time
from pathlib import Path

import ase.io
from ase.calculators.calculator import SCFError
from ase.calculators.emt import EMT

from lab.oracles.oracle import Label
from lab.oracles.program import Program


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


class Burning(Moody):
    """Each label costs `cpu` seconds, and the `slow`-th waits for a file called `go`."""

    def __init__(self, log, cpu=0.0, slow=None):
        super().__init__(log)
        self.cpu, self.slow = cpu, slow

    def calculate(self, atoms, properties, system_changes):
        atoms.info["name"] = atoms.info["label_key"]
        super().calculate(atoms, properties, system_changes)
        until = time.process_time() + self.cpu
        while time.process_time() < until:
            pass
        if self.log.read_text().split()[1::2].index(atoms.info["name"]) == self.slow:
            while not self.log.with_name("go").exists():
                time.sleep(0.05)


class Queued(Program):
    """A program that is not installed here. `finish` does what the user's queue would."""

    def usual_command(self):
        return None

    def write_input(self, atoms, folder):
        ase.io.write(folder / "in.traj", atoms)

    def output_file(self, folder):
        return folder / "out.txt"

    def has_finished(self, output):
        return output == "done"

    def read_output(self, output, atoms):
        atoms.calc = EMT()
        results = {"forces": atoms.get_forces(apply_constraint=False)}
        return [Label({**results, "energy": atoms.get_potential_energy()}, core_seconds=3600.0)]

    @staticmethod
    def finish(folder):
        (Path(folder) / "out.txt").write_text("done")
