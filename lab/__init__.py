"""mlip-lab: what each choice in a dataset buys, for machine-learned interatomic potentials.

Names are imported on first use, so that `lab --help` and reading results need neither torch nor
Ray.
"""

import importlib
import logging
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lab.data.dataset import import_data as import_data
    from lab.evaluation.inference import calculator as calculator
    from lab.evaluation.inference import predict as predict
    from lab.evaluation.uncertainty import uncertainty as uncertainty
    from lab.model_files.loading import load_model as load_model
    from lab.reporting.page import report as report
    from lab.reporting.results import Results as Results
    from lab.studies.campaigns.run import campaign as campaign
    from lab.studies.exporting import export as export
    from lab.studies.inspection import info as info
    from lab.studies.labelling import label as label
    from lab.studies.plans.run import plan as plan
    from lab.studies.proposing import propose as propose
    from lab.studies.selecting import select as select
    from lab.studies.sweep_run import demo as demo
    from lab.studies.sweep_run import dry_run as dry_run
    from lab.studies.sweep_run import sweep as sweep
    from lab.studies.training_run import train as train

__version__ = "0.1.0"

_API = {
    "InputError": "models.errors:InputError",
    "Results": "lab.reporting.results:Results",
    "calculator": "lab.evaluation.inference:calculator",
    "campaign": "lab.studies.campaigns.run:campaign",
    "demo": "lab.studies.sweep_run:demo",
    "dry_run": "lab.studies.sweep_run:dry_run",
    "eval": "lab.evaluation.scoring:evaluate",
    "export": "lab.studies.exporting:export",
    "import_data": "lab.data.dataset:import_data",
    "info": "lab.studies.inspection:info",
    "label": "lab.studies.labelling:label",
    "load_model": "lab.model_files.loading:load_model",
    "plan": "lab.studies.plans.run:plan",
    "predict": "lab.evaluation.inference:predict",
    "propose": "lab.studies.proposing:propose",
    "report": "lab.reporting.page:report",
    "select": "lab.studies.selecting:select",
    "sweep": "lab.studies.sweep_run:sweep",
    "train": "lab.studies.training_run:train",
    "uncertainty": "lab.evaluation.uncertainty:uncertainty",
}


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'lab' has no attribute '{name}'")
    for package in ("models", "strategies"):
        origin = getattr(find_spec(package), "origin", None)
        if origin and Path(origin).resolve().parents[1] != Path(__file__).resolve().parents[1]:
            raise ImportError(
                f"{origin} hides mlip-lab's own `{package}` package. Rename it, or run from another"
                " folder."
            )
    module, _, attribute = _API[name].partition(":")
    return getattr(importlib.import_module(module), attribute)


def __dir__() -> list[str]:
    return list(_API)


class _Progress(logging.Handler):
    """Shows progress on stderr, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            from lab.objects import shown

            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + shown(record.getMessage()), file=sys.stderr, flush=True)


logging.getLogger(__name__).addHandler(_Progress())
logging.getLogger(__name__).setLevel(logging.INFO)
