"""The steps of an OUTCAR, each with its convergence and its cost. ASE reads the numbers."""

import re

from ase.io.vasp_parsers.vasp_outcar_parsers import OutcarChunkParser, OutcarHeaderParser

from lab.data.frame import Array
from lab.oracles.calculators import KEPT_RESULTS
from lab.oracles.oracle import NOT_CONVERGED, Label

STEP_END = re.compile(r"LOOP\+:.*real time\s*([\d.]+|\*+).*\n")
FIRST_ITERATION = re.compile(r"^.*Iteration\s+\d+\(", re.MULTILINE)


def has_ended(text: str) -> bool:
    return "Elapsed time (sec)" in text


def read_outcar(text: str) -> list[tuple[Array, Label]]:
    """The atomic numbers and the label of each whole step."""
    if not (first := FIRST_ITERATION.search(text)):
        return []
    head, (*pieces, _) = text[: first.start()], STEP_END.split(text[first.start() :])
    header = OutcarHeaderParser(workdir="").build(head.splitlines(keepends=True))
    most_iterations = int(re.findall(r"NELM\s*=\s*(\d+)", head)[-1])
    is_spin_off = re.findall(r"ISPIN\s*=\s*(\d)", head)[-1] == "1"
    cores = _cores(head)
    seconds = [float(time) if "*" not in time else 0.0 for time in pieces[1::2]]
    # Setting up belongs to the first step.
    if seconds and (elapsed := re.search(r"Elapsed time \(sec\):\s*([\d.]+)", text)):
        seconds[0] += max(float(elapsed[1]) - sum(seconds), 0)
    steps = []
    for piece, time in zip(pieces[::2], seconds, strict=True):
        atoms = OutcarChunkParser(header=header).build(piece.splitlines(keepends=True))
        iterations = int(re.findall(r"Iteration\s+\d+\(\s*(\d+)\)", piece)[-1])
        # VASP 5 says that EDIFF is reached even when it has only run out of iterations.
        converged = iterations < most_iterations and "EDIFF was not reached" not in piece
        label = Label(
            {k: v for k, v in atoms.calc.results.items() if k in (*KEPT_RESULTS, "stress")},
            {"is_spin_off": is_spin_off},
            None if converged else NOT_CONVERGED,
            "" if converged else f"after {iterations} iterations",
            time * cores,
            atoms.positions,
        )
        steps.append((atoms.numbers, label))
    return steps


def _cores(head: str) -> int:
    if hybrid := re.search(r"running\s+(\d+) mpi-ranks, with\s+(\d+) threads", head):
        return int(hybrid[1]) * int(hybrid[2])
    ranks = re.search(r"running (?:on\s+)?\s*(\d+) (?:total cores|mpi-ranks|nodes)", head)
    return int(ranks[1]) if ranks else 1
