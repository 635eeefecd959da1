"""Campaigns as Tune trials. They share one store, so a label that two of them want is paid once."""

import logging
import sys
from collections import deque
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from lab.cluster.session import usable_cores
from lab.cluster.tune import Job, run_jobs
from lab.config.campaign import Campaign
from lab.files import digest, read_record, remove, write_record
from lab.oracles.isolation import Setting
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
    resources = config.resources.model_copy(update={"cores": config.resources.cores or 1})
    shared = Shared(
        config.model_copy(update={"yardstick": fixed, "resources": resources}),
        out,
        Setting.here(base.oracles[0]),
    )
    plans = [Plan.of(shared.config.changed(point)) for point in extremes(config)]
    cores = max(resources.cores or 1, *(oracle.cores for plan in plans for oracle in plan.oracles))
    with opened_folder(out, plans):
        schedule = _Schedule(shared)
        (out / "locks").mkdir(exist_ok=True)
        run_jobs(_run, shared, schedule, out / "tune", cores, resources.gpus, usable_cores())
        remove(out / "locks")
    if len(schedule.failures) == len(schedule.outcomes):
        raise InputError(f"Every campaign failed. The first: {schedule.failures[0]}")


def _run(
    shared: Shared, changes: dict[str, Any], tell: Callable[[dict[str, Any]], None]
) -> dict[str, Any]:
    path = shared.log(changes) / OUTCOME

    def note(outcome: dict[str, Any]) -> None:
        write_record(path, outcome)
        if row := final_row(outcome):
            tell({name: row[name] for name in ("round", "cost", "val_force_mae")})

    remove(path)
    try:
        # Our packages are imported by now, so a `models` of the user's hides nothing.
        sys.path[:] = dict.fromkeys([*shared.user.import_path, *sys.path])
        with chdir(shared.user.folder):
            plan = Plan.of(shared.config.changed(changes))
            run_single(plan, shared.out, path.parent, note, shared.out / "locks")
    except Exception as error:  # one campaign's failure is a result, and the sweep goes on
        so_far = read_record(path) if path.exists() else NOTHING
        write_record(path, {**so_far, "ended_by": None, "error": str(error) or repr(error)})
    return {}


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
        return [Job(digest(changes), changes) for changes in each]

    def next_job(self) -> Job | None:
        if not self.waiting and not self.searched:
            point = self.search.ask()
            self.searched = point is None
            self.waiting += [] if point is None else self._jobs(point)
        return self.waiting.popleft() if self.waiting else None

    def job_ended(self, job: Job, crashed: bool) -> None:
        path, name = (
            self.shared.log(job.settings) / OUTCOME,
            recipe_name(job.settings, list(job.settings)),
        )
        outcome = {**NOTHING, "ended_by": None, **(read_record(path) if path.exists() else {})}
        if not outcome["ended_by"]:
            self.failures.append(outcome.get("error", "its process died, twice"))
            outcome["ended_by"] = "failure"
            outcome["cautions"] = [f"The campaign with {name} failed: {self.failures[-1]}"]
        point = {key: value for key, value in job.settings.items() if key != "seed"}
        self.outcomes[job.name] = outcome
        write_results(self.shared.out, self.config, list(self.outcomes.values()))
        log.info("%s: ended by %s.", name, outcome["ended_by"])
        seeds = [self.outcomes.get(each.name) for each in self._jobs(point)]
        if all(seeds):
            rows = [row for each in seeds if each and (row := final_row(each))]
            means = [fmean(row[key] for row in rows) for key in ("cost", "val_force_mae") if rows]
            self.search.tell(point, (means[0], means[1]) if rows else None)
