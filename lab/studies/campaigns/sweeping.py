"""Campaigns as Tune trials. They share one store, so a label that two of them want is paid once."""

import logging
import sys
from collections import deque
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from lab.cluster.capacity import settled
from lab.cluster.session import dashboard_hint
from lab.cluster.site import Site, is_spread, on_ray
from lab.cluster.tune import CRASHED, Job, run_jobs
from lab.config.campaign import Campaign
from lab.files import digest, read_record, remove, write_record
from lab.oracles.isolation import Setting
from lab.reporting.dashboards import how_to_open
from lab.reporting.text import recipe_name
from lab.studies.campaigns.folder import final_row, opened_folder, write_results
from lab.studies.campaigns.setting import Plan
from lab.studies.campaigns.single import run_single
from lab.studies.searches import Point, extremes, search_for
from models.errors import InputError

log = logging.getLogger(__name__)
OUTCOME = "outcome.json"
NOTHING: dict[str, Any] = {
    "rows": [],
    "sets": {},
    "notes": [],
    "cautions": [],
    "bill": {},
    "awaited": [],
}


class Shared(NamedTuple):
    config: Campaign
    out: Path
    user: Setting  # whose folder and import path an oracle may need
    site: Site

    def log(self, changes: dict[str, Any]) -> Path:
        return self.out / "campaigns" / digest(changes)


def sweep_campaigns(config: Campaign, out: Path) -> None:
    base = Plan.of(config)
    # Whatever is swept, all campaigns are scored on the frames of the config as it is written.
    own = config.yardstick
    samplers = config.samplers if own.samplers is None else own.samplers
    fixed = own.model_copy(
        update={"samplers": samplers, "potential": own.potential or base.stand_in}
    )
    config, is_remote = (
        config.model_copy(update={"yardstick": fixed}).on_workers(),
        is_spread(config.resources),
    )
    plans = [Plan.of(config.changed(point)) for point in extremes(config)]
    inputs = {path for plan in plans for path in plan.inputs}
    with opened_folder(out, plans), on_ray(config.resources, out, inputs) as site:
        assert site.needs
        needs = site.needs
        if not is_remote:  # each campaign then labels in its own process
            cores = max(needs.cores, *(oracle.cores for plan in plans for oracle in plan.oracles))
            needs = settled("A campaign", 1, cores, needs.gpus, "cores")
        log.info("%s", how_to_open(out, dashboard_hint(), has_search=True))
        inner = site if is_remote else site.within()
        schedule = _Schedule(shared := Shared(config, out, Setting.here(base.oracles[0]), inner))
        run_jobs(_run, shared, schedule, needs, site.storage, coordinates=is_remote)
    if len(schedule.failures) == len(schedule.outcomes):
        raise InputError(f"Every campaign failed. The first: {schedule.failures[0]}")


def _run(shared: Shared, job: Job) -> None:
    path = shared.log(job.settings) / OUTCOME
    remove(path)
    try:
        # Our packages are imported by now, so a `models` of the user's hides nothing.
        sys.path[:] = dict.fromkeys([*shared.user.import_path, *sys.path])
        with chdir(shared.user.folder):
            plan = Plan.of(shared.config.changed(job.settings))
            note = partial(write_record, path)
            run_single(plan, shared.out, path.parent, shared.site, note, is_swept=True)
    except Exception as error:  # one campaign's failure is a result, and the sweep goes on
        so_far = read_record(path) if path.exists() else NOTHING
        write_record(path, {**so_far, "ended_by": None, "error": str(error) or repr(error)})


class _Schedule:
    """A campaign that has ended before finds that in its log, and takes no time."""

    def __init__(self, shared: Shared) -> None:
        self.shared, self.config = shared, shared.config
        self.search = search_for(self.config, shared.out, "campaigns")
        self.waiting: deque[Job] = deque()
        self.searched = False
        self.outcomes: dict[str, dict[str, Any]] = {}
        self.failures: list[str] = []

    @property
    def exhausted(self) -> bool:
        return self.searched and not self.waiting

    def _jobs(self, point: Point) -> list[Job]:
        each = ({**point, "seed": seed} for seed in self.config.all_seeds)
        return [
            Job(digest(changes), recipe_name(changes, list(changes)), changes) for changes in each
        ]

    def next_job(self) -> Job | None:
        if not self.waiting and not self.searched:
            point = self.search.ask()
            self.searched = point is None
            self.waiting += [] if point is None else self._jobs(point)
        return self.waiting.popleft() if self.waiting else None

    def job_ended(self, job: Job, crashed: bool) -> None:
        path, name = self.shared.log(job.settings) / OUTCOME, job.name
        outcome = {**NOTHING, "ended_by": None, **(read_record(path) if path.exists() else {})}
        if not outcome["ended_by"]:
            self.failures.append(outcome.get("error", CRASHED))
            outcome["ended_by"] = "failure"
            outcome["cautions"] = [f"The campaign with {name} failed: {self.failures[-1]}"]
        point = {key: value for key, value in job.settings.items() if key != "seed"}
        self.outcomes[job.key] = outcome
        write_results(self.shared.out, self.config, list(self.outcomes.values()))
        log.info("%s: ended by %s.", name, outcome["ended_by"])
        seeds = [self.outcomes.get(each.key) for each in self._jobs(point)]
        if all(seeds):
            rows = [row for each in seeds if each and (row := final_row(each))]
            means = [fmean(row[key] for row in rows) for key in ("cost", "val_force_mae") if rows]
            self.search.tell(point, (means[0], means[1]) if rows else None)
