"""`lab info`: what a dataset holds."""

from typing import Any

from ase.data import chemical_symbols

from lab.config.cost import CostSettings
from lab.cost.labels import priced
from lab.data.dataset import Data, opened
from lab.data.summary import counts, problems
from strategies.formulas import elements_of


def info(data: Data) -> dict[str, Any]:
    """Counts, fidelities, labelling cost in core-hours, and problems."""
    with opened(data) as (_, catalogue):
        frames, basis = priced(catalogue, CostSettings())
    return {
        **counts(frames),
        "elements": [chemical_symbols[number] for number in sorted(elements_of(frames["formula"]))],
        "cost": frames["core_hours"].sum(),
        "cost_basis": basis,
        "problems": problems(frames),
    }
