"""ORCA with OMol25's settings."""

import io
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io.orca import read_orca_output

from lab.oracles.isolation import OUTPUT
from lab.oracles.molecular import SPIN_ROTATION, MolecularOracle
from lab.oracles.oracle import NOT_CONVERGED, Label, multiplicity
from lab.oracles.program import Program
from strategies.section import Count, Listed

INPUT = "orca.inp"
KEYWORDS = "EnGrad RIJCOSX def2/J DEFGRID3 NoUseSym DIIS NoSOSCF"
SCF = "Convergence Tight", "MaxIter 300", "Thresh 1e-12", "TCut 1e-13"
# (first element, electrons that the def2 core potentials take from each atom from there on)
CORES = (1, 0), (37, 28), (55, 46), (58, 28), (72, 60)
# Number, occupation, hartree, eV and, with symmetry, the irreducible representation.
ORBITAL = re.compile(
    r"^ *(\d+) +(\d\.\d{4}) +-?\d+\.\d{6} +(-?\d+\.\d{4})(?: +\d+-\S+)? *$", re.MULTILINE
)


class Orca(Program, MolecularOracle):
    keywords: Listed[str] = []
    blocks: Listed[str] = []
    memory: Count = 2000  # MB for each core

    def method(self) -> dict[str, Any]:
        return {key: value for key, value in super().method().items() if key != "memory"}

    def usual_command(self) -> list[str] | None:
        """ORCA must be called by its full path. Desktops have a screen reader of the same name."""
        program = shutil.which("orca")
        is_ours = program and any(Path(program).resolve().parent.glob("orca_*"))
        return [str(Path(program).resolve()), INPUT] if program and is_ours else None

    def write_input(self, atoms: Atoms, folder: Path) -> None:
        charge, spin = atoms.info.get("charge", 0), multiplicity(atoms)
        unrestricted, scf = self.is_unrestricted(atoms), list(SCF)
        if unrestricted and spin == 1:
            starts, cores = np.array(CORES).T
            in_cores = cores[np.searchsorted(starts, atoms.numbers, side="right") - 1].sum()
            lumo = (atoms.numbers.sum() - charge - in_cores * ("def2" in self.basis.lower())) // 2
            if lumo:
                scf.append(f"Rotate {{{lumo - 1}, {lumo}, {SPIN_ROTATION}, 1, 1}} end")
        shell = "UKS" if unrestricted else "RKS"
        lines = [
            " ".join(["!", self.xc, self.basis, shell, KEYWORDS, *self.keywords]),
            *["%scf", *(f"  {line}" for line in scf), "end"],
            f"%maxcore {self.memory}",
            *([f"%pal nprocs {self.cores} end"] if self.cores > 1 else []),
            *self.blocks,
            f"* xyz {charge} {spin}",
            *("{:2} {:.10f} {:.10f} {:.10f}".format(atom.symbol, *atom.position) for atom in atoms),
            "*",
        ]
        (folder / INPUT).write_text("\n".join(lines) + "\n")

    def output_file(self, folder: Path) -> Path:
        """ORCA prints its output, and a queue script may send it anywhere."""
        outputs = [
            *folder.glob("orca.out"),
            *folder.glob("orca.out.gz"),
            *sorted(folder.glob("*.out")),
        ]
        return Path(str(outputs[0]).removesuffix(".gz")) if outputs else folder / OUTPUT

    def has_finished(self, output: str) -> bool:
        return "TOTAL RUN TIME" in output or "error termination" in output

    def read_output(self, output: str, atoms: Atoms) -> list[Label]:
        """The first geometry's."""
        seconds = _core_seconds(output)
        first = output.partition("CARTESIAN GRADIENT")[0]
        if "SCF NOT CONVERGED" in first:
            return [Label(failure=NOT_CONVERGED, detail="ORCA's SCF", core_seconds=seconds)]
        if first == output:
            return []
        # ASE takes every gradient run for an optimisation that did not converge.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            read = read_orca_output(io.StringIO(output), index=0)
        same = np.array_equal(read.numbers, atoms.numbers)
        if not same or np.abs(read.positions - atoms.positions).max() > 1e-3:
            raise ValueError("it is of another structure than the input")
        results = {key: read.calc.results[key] for key in ("energy", "forces")}
        return [Label(results, _diagnostics(first), core_seconds=seconds)]


def _core_seconds(output: str) -> float | None:
    total = re.search(
        r"TOTAL RUN TIME: (\d+) days (\d+) hours (\d+) minutes (\d+) seconds (\d+)", output
    )
    ranks = re.search(r"running with\s+(\d+) parallel MPI", output)
    if not total:
        return None
    seconds = np.array(total.groups(), float) @ [86400, 3600, 60, 1, 1e-3]
    return float(seconds) * (int(ranks[1]) if ranks else 1)


def _diagnostics(output: str) -> dict[str, Any]:
    """What OMol25's filters look at."""

    def number(label: str) -> float | None:
        found = re.findall(rf"{label}[\s.:]+(-?\d+\.?\d*)", output)
        return float(found[-1]) if found else None

    spin, electrons = number(r"Multiplicity\s+Mult"), number(r"Number of Electrons\s+NEL")
    assert spin is not None and electrons is not None
    info: dict[str, Any] = {"spin": int(spin)}
    counts = {
        "Alpha": (electrons + spin - 1) / 2,
        "Beta": (electrons - spin + 1) / 2,
        "Total": electrons,
    }
    integrated = {name: number(rf"N\({name}\)") for name in counts}
    if errors := [
        abs(value - counts[name]) for name, value in integrated.items() if value is not None
    ]:
        info["electron_error"] = max(errors)
    if (s_squared := number(r"Expectation value of <S\*\*2>")) is not None:
        info["s_squared"] = s_squared
    tables = output.rpartition("\nORBITAL ENERGIES")[2]  # one for each spin
    orbitals = np.array(ORBITAL.findall(tables), float).reshape(-1, 3)
    gaps = [
        float(rows[rows[:, 1] == 0, 2].min() - rows[rows[:, 1] > 0, 2].max())  # eV
        for rows in np.split(orbitals, np.flatnonzero(orbitals[:, 0] == 0))
        if 0 < (rows[:, 1] > 0).sum() < len(rows)
    ]
    if gaps:
        info["homo_lumo_gap"] = min(gaps)
    if "final exchange deviates considerably" in output.lower():
        info["exchange_warning"] = True
    return info
