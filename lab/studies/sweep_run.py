"""`lab sweep` and `lab demo`: many recipes on Ray Tune, ending in a front."""

import logging
from functools import partial
from statistics import fmean
from typing import Any

import polars as pl

from lab.cluster.session import dashboard_hint
from lab.cluster.site import Site, on_ray
from lab.cluster.tune import Job, run_jobs
from lab.config.loading import IsCampaignError, load_sweep
from lab.config.reading import SHIPPED, Config, Override
from lab.config.sweep import Sweep
from lab.files import PathLike
from lab.objects import fetch, located
from lab.reporting.dashboards import how_to_open
from lab.reporting.page import report
from lab.reporting.results import Results, write_table
from lab.studies.campaigns.run import campaign
from lab.studies.dry_run import expected_trials
from lab.studies.opening import open_study
from lab.studies.rows import realised
from lab.studies.running import run_trials
from lab.studies.schedule import SweepSchedule
from lab.studies.searches import extremes, search_for
from lab.studies.trial import Study
from models.errors import InputError

log = logging.getLogger(__name__)


def sweep(config: Config, *overrides: Override, out: PathLike) -> Results:
    """Trains every point of the space once per seed. Running it again resumes or extends it."""
    try:
        settings = load_sweep(config, overrides)
    except IsCampaignError:
        return campaign(config, *overrides, out=out)
    settings = settings.on_workers()
    with open_study(
        settings, out, _planned(settings), settings.n_points * len(settings.all_seeds)
    ) as study:
        schedule = SweepSchedule(
            study,
            settings,
            search_for(
                settings, study.folder, study.data.digest, partial(_bill, study, settings.all_seeds)
            ),
        )
        if not schedule.exhausted:
            with on_ray(settings.resources, study.folder, study.inputs) as site:
                assert site.needs
                log.info("%s", how_to_open(study.folder, dashboard_hint(), has_search=True))
                # One worker trains in the trial's own process, which saves starting others.
                nests = site.needs.workers > 1
                shared = study, site if nests else site.within(), settings.search.stop_early
                run_jobs(_run_trial, shared, schedule, site.needs, site.storage, nests)
        write_table(schedule.ended, study.folder)
        report(study.folder)
    if schedule.ended and all(row["status"] == "failed" for row in schedule.ended):
        raise InputError(f"Every trial failed. The first: {schedule.ended[0]['error']}.")
    return Results.open(study.folder)


def dry_run(config: Config, *overrides: Override, out: PathLike | None = None) -> pl.DataFrame:
    """The trials of a sweep, with their expected costs. `out` says which have finished."""
    settings = load_sweep(config, overrides).on_workers()
    folder = fetch(located(out).resolve()) if out else None
    return expected_trials(settings, folder, _planned(settings))


def _bill(study: Study, seeds: list[int], point: dict[str, Any]) -> float:
    recipes = (study.trial({**point, "seed": seed}).recipe for seed in seeds)
    return fmean(realised(r, study.data, study.data.chosen(r))["label_core_hours"] for r in recipes)


def demo(out: PathLike = "demo") -> Results:
    """A small sweep of slab count and frames per relaxation, on spin-polarised DFT data."""
    return sweep(SHIPPED / "demo.yaml", out=out)


def _planned(settings: Sweep) -> list[dict[str, Any]]:
    points = settings.grid() if settings.is_grid else extremes(settings)
    return [{**point, "seed": seed} for point in points for seed in settings.all_seeds]


def _run_trial(shared: tuple[Study, Site, bool], job: Job) -> None:
    study, site, may_stop = shared
    trial = study.trial(job.settings)
    try:
        run_trials(site, [trial], job.name, may_stop=may_stop)
    except Exception as error:  # one trial's failure is a result, and the sweep goes on
        known = isinstance(error, InputError | FloatingPointError)
        trial.fail(str(error) if known else f"{type(error).__name__}: {error}")
