"""`lab sweep` and `lab demo`: many recipes on Ray Tune, ending in a front."""

from collections.abc import Callable
from typing import Any

from lab.cluster.session import usable_cores
from lab.cluster.tune import run_jobs
from lab.config.loading import IsCampaignError, load_sweep
from lab.config.reading import SHIPPED, Config, Override
from lab.config.sweep import Sweep
from lab.files import PathLike
from lab.reporting.page import report
from lab.reporting.results import Results, write_table
from lab.studies.campaigns.run import campaign
from lab.studies.opening import open_study
from lab.studies.schedule import SweepSchedule
from lab.studies.searches import extremes, search_for
from lab.studies.trial import Study
from models.errors import InputError


def sweep(config: Config, *overrides: Override, out: PathLike) -> Results:
    """Trains every point of the space once per seed. Running it again resumes or extends it."""
    try:
        settings = load_sweep(config, overrides)
    except IsCampaignError:
        return campaign(config, *overrides, out=out)
    cores = settings.resources.cores or 1
    settings = settings.model_copy(
        update={"resources": settings.resources.model_copy(update={"cores": cores})}
    )
    with open_study(
        settings, out, _planned(settings), settings.n_points * len(settings.all_seeds)
    ) as study:
        schedule = SweepSchedule(
            study, settings, search_for(settings, study.folder, study.data.digest)
        )
        if not schedule.exhausted:
            run_jobs(
                _run_trial,
                study,
                schedule,
                study.folder / "tune",
                cores,
                settings.resources.gpus,
                usable_cores(),
            )
        write_table(schedule.ended, study.folder)
        report(study.folder)
    if all(row["status"] == "failed" for row in schedule.ended):
        raise InputError(f"Every trial failed. The first: {schedule.ended[0]['error']}.")
    return Results.open(study.folder)


def demo(out: PathLike = "demo") -> Results:
    """A small sweep of slab count and frames per relaxation, on spin-polarised DFT data."""
    return sweep(SHIPPED / "demo.yaml", out=out)


def _planned(settings: Sweep) -> list[dict[str, Any]]:
    points = settings.grid() if settings.is_grid else extremes(settings)
    return [{**point, "seed": seed} for point in points for seed in settings.all_seeds]


def _run_trial(
    study: Study, changes: dict[str, Any], tell: Callable[[dict[str, Any]], None]
) -> dict[str, Any]:
    trial = study.trial(changes)
    try:
        trial.run(lambda progress: tell(progress.history[-1]))
    except Exception as error:  # one trial's failure is a result, and the sweep goes on
        known = isinstance(error, InputError | FloatingPointError)
        trial.fail(str(error) if known else f"{type(error).__name__}: {error}")
        return {"failed": True}
    measured = (trial.record or {})["measured"]
    return {
        key: value
        for key, value in measured.items()
        if key.startswith("val_") and value is not None
    }
