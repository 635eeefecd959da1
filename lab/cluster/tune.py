"""Runs jobs as Ray Tune trials. What to run, and the record of what has run, are the caller's."""

import contextlib
import io
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from lab.cluster.session import environment, ray_session
from models.errors import InputError

Metrics = dict[str, Any]
# (what all jobs share, a job's settings, a function that reports progress) -> final metrics
Work = Callable[[Any, dict[str, Any], Callable[[Metrics], None]], Metrics]


@dataclass(frozen=True)
class Job:
    name: str
    settings: dict[str, Any]


class Schedule(Protocol):
    @property
    def exhausted(self) -> bool:
        """Whether `next_job` will never give another."""

    def next_job(self) -> Job | None: ...

    def job_ended(self, job: Job, crashed: bool) -> None: ...


def run_jobs(
    work: Work,
    shared: Any,
    schedule: Schedule,
    logs: Path,
    cores: int,
    gpus: float | None,
    local_cores: int,
) -> None:
    """Each job gets `cores` and `gpus`; None means one GPU if the cluster has any."""
    # Tune would otherwise take Ctrl-C for itself, and return as if the sweep had ended.
    with (
        ray_session(local_cores),
        environment(
            {
                "TUNE_DISABLE_SIGINT_HANDLER": "1",
                "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "3600",
            }
        ),
    ):
        import ray
        from ray import tune

        from lab.cluster.searcher import ScheduleSearcher

        available = ray.cluster_resources()
        needs = {"CPU": cores, "GPU": min(available.get("GPU", 0), 1) if gpus is None else gpus}
        slots = min(
            int(available.get(name, 0) / amount) for name, amount in needs.items() if amount
        )
        if not slots:
            have = f"{available.get('CPU', 0):g} cores and {available.get('GPU', 0):g} GPUs"
            raise InputError(
                f"A trial needs {cores} cores and {needs['GPU']:g} GPUs, but there are {have}."
                " Lower `resources`."
            )

        def trial(config: dict[str, Any], shared: Any) -> Metrics:
            return work(shared, json.loads(config["settings"]), tune.report)

        tuner = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(trial, shared=shared), tune.PlacementGroupFactory([needs])
            ),
            tune_config=tune.TuneConfig(
                search_alg=ScheduleSearcher(schedule),
                num_samples=-1,
                max_concurrent_trials=slots,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.config["name"],
            ),
            run_config=tune.RunConfig(
                name=time.strftime("%Y%m%d-%H%M%S"),
                storage_path=str(logs),
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=1),
            ),
        )
        with contextlib.redirect_stdout(io.StringIO()):  # Tune prints a banner even when silent
            tuner.fit()
