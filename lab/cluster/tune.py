"""Runs jobs as Ray Tune trials. What to run, and the record of what has run, are the caller's."""

import contextlib
import io
import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from lab.cluster.capacity import Needs, live_nodes
from lab.cluster.session import dashboard_url, environment
from lab.cluster.storage import Storage, require_storage
from lab.cluster.tasks import RETRIES
from models.errors import InputError

CRASHED = f"its process died {RETRIES + 1} times; it may have run out of memory"
COORDINATOR_BYTES = 1 << 30  # with Ray Train's controller beside it
SETTINGS = {
    # Tune would take Ctrl-C for itself, and return as if the sweep had ended.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # the searcher sets the limit
}


@dataclass(frozen=True)
class Job:
    key: str
    name: str  # for people
    settings: dict[str, Any]


class Schedule(Protocol):
    @property
    def exhausted(self) -> bool:
        """Whether `next_job` will never give another."""

    def next_job(self) -> Job | None: ...

    def job_ended(self, job: Job, crashed: bool) -> None: ...


def run_jobs(
    work: Callable[[Any, Job], object],
    shared: Any,
    schedule: Schedule,
    needs: Needs,
    storage: Storage | None,
    coordinates: bool,
) -> None:
    """As many at once as the cluster has room for. Use it inside a `ray_session`.

    A job that `coordinates` stays on this node and sends all its work out. As it holds no core
    while it waits for others, jobs cannot deadlock.
    """
    from ray import tune

    from lab.cluster.searcher import ScheduleSearcher

    class Trial(tune.Trainable):
        def setup(self, config: dict[str, Any], shared: Any = None) -> None:
            self.shared = shared

        def reset_config(self, new_config: dict[str, Any]) -> bool:
            return True

        def step(self) -> dict[str, Any]:
            try:
                require_storage(storage)
            except InputError as error:
                return {"done": True, "refusal": str(error)}
            work(self.shared, Job(**json.loads(self.config["job"])))
            return {"done": True}

        def __repr__(self) -> str:
            """What Ray's dashboard shows, and reads only once."""
            return _field(self, "name")

    with environment(SETTINGS), _silenced(), tempfile.TemporaryDirectory() as scratch:
        resources = tune.PlacementGroupFactory([_beside_us() if coordinates else needs.bundle])
        trainable = tune.with_resources(tune.with_parameters(Trial, shared=shared), resources)
        trainable.__name__ = trainable.__qualname__ = "Trial"  # what the dashboard calls it
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=ScheduleSearcher(schedule, needs),
                num_samples=-1,
                reuse_actors=not dashboard_url(),
                trial_name_creator=lambda trial: _field(trial, "name"),
                trial_dirname_creator=lambda trial: _field(trial, "key"),
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _field(trial: Any, name: str) -> str:
    return str(json.loads(trial.config["job"])[name])


def _beside_us() -> dict[str, float]:
    import ray

    own = ray.get_runtime_context().get_node_id()
    (node,) = (node for node in live_nodes() if node["NodeID"] == own)
    memory = min(COORDINATOR_BYTES, node["Resources"]["memory"])
    return {"memory": memory, f"node:{node['NodeManagerAddress']}": 0.001}


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Tune prints a banner even when silent, and a traceback for each trial that it retries."""
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
