"""Opens a study's folder: reads the data and checks every trial before any is trained."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from lab.config.recipe import PRETRAIN, Recipe
from lab.files import PathLike, destination, read_record, remove, sole_writer, write_record
from lab.model_files.loading import locate_model, model_digest
from lab.reporting.dashboards import CURVES, SEARCH
from lab.reporting.page import PAGE
from lab.reporting.results import STUDY, TABLE, TRIALS
from lab.studies.checks import check_study
from lab.studies.study_data import prepare
from lab.studies.trial import StartingModel, Study
from models.errors import InputError

log = logging.getLogger(__name__)
CLAIMS = TABLE, PAGE, TRIALS, CURVES, SEARCH, "model", "data"


def versions() -> dict[str, str]:
    """Of what decides a result."""
    return {"Python": python_version(), **{name: version(name) for name in ("mlip-lab", "torch")}}


def checked_study(
    config: Recipe, folder: Path, planned: Sequence[dict[str, Any]], scratch: Path
) -> Study:
    """It writes only to `scratch`."""
    names = list({changes.get("init", config.init) for changes in planned})
    paths = {name: locate_model(name).resolve() for name in names if name not in (None, PRETRAIN)}
    if any(path == folder / "model" for path in paths.values()):
        raise InputError(
            f"init is the model in {folder}, which this run would replace. Give another --out."
        )
    inits = {name: StartingModel(path, model_digest(path)) for name, path in paths.items()}
    study = Study(folder, config, prepare(config, names, scratch), inits)
    check_study(study, [study.trial(changes).recipe for changes in planned])
    log.info("%s", "\n".join(study.data.notes))
    for leak in study.data.leaks:
        log.warning("%s", leak)
    return study


@contextmanager
def open_study(
    config: Recipe, out: PathLike, planned: Sequence[dict[str, Any]], n_trials: int
) -> Iterator[Study]:
    """`planned`: the changes to `config` that trials will make, or the extremes of them."""
    folder = destination(out).resolve()
    with sole_writer(folder, STUDY, CLAIMS):
        if (folder / STUDY).exists() and "oracle" in read_record(folder / STUDY)["config"]:
            raise InputError(f"{out} holds a campaign. Give another --out.")
        study = checked_study(config, folder, planned, folder / "data")
        # They describe the last command's config, which may have been another.
        for stale in (TABLE, PAGE, "model"):
            remove(folder / stale)
        record = {
            "config": config.model_dump(exclude_unset=True),
            "versions": versions(),
            "trials": n_trials,
            "sets": study.data.described_sets(),
            "notes": study.data.leaks + study.data.notes,
        }
        write_record(folder / STUDY, record)
        yield study
