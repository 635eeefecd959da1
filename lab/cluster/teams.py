"""Runs training on the cluster: as a task for one worker, and through Ray Train for more."""

import re
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from lab.cluster.capacity import Needs
from lab.cluster.session import environment, on_node
from lab.cluster.storage import Storage, require_storage
from lab.cluster.tasks import RETRIES, lost, remote, result_of
from lab.training.hardware import threads
from lab.training.team import Team, follow, leading
from models.errors import InputError

Tell = Callable[[Any], object]
Work = Callable[[Team, Tell], object]
POLL_SECONDS = 0.2
# Followers wait while the leader evaluates. It is Ray Train that notices a dead rank.
PATIENCE_SECONDS = 7 * 24 * 3600
SETTINGS = {
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",  # for the dashboard's list of Train runs
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # which is also how soon a run's end is seen
}


def run_team(
    work: Work, name: str, needs: Needs, storage: Storage | None, hear: Tell | None
) -> None:
    """`work` runs on the leader, again from the start if a rank is lost.

    `hear` is called here with all that it tells.
    """
    import ray
    from ray.util.queue import Queue

    context = ray.get_runtime_context()
    here = on_node(context.get_node_id())
    mailbox = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here}) if hear else None
    lead = partial(_lead, work, storage, mailbox)
    if needs.workers == 1:
        task = remote(_alone, name, needs.cores, needs.gpus).remote(lead, needs.gpus)
    elif context.get_actor_id() and not hear:
        return _fit(lead, name, needs, storage)
    else:  # in this process, Ray Train would turn Ctrl-C into an exit status of 0
        fit = remote(_fit, name, 0).options(scheduling_strategy=here)
        task = fit.remote(lead, name, needs, storage)
    done = None
    try:
        while not done:
            done, _ = ray.wait([task], timeout=POLL_SECONDS)
            while hear and mailbox is not None and not mailbox.empty():
                hear(mailbox.get())
        return result_of(task)
    finally:
        if not done:
            ray.cancel(task)


def _lead(work: Work, storage: Storage | None, mailbox: Any, team: Team) -> None:
    require_storage(storage)
    work(team, (lambda news: None) if mailbox is None else mailbox.put)


def _alone(lead: Callable[[Team], None], gpus: float) -> None:
    lead(Team(gpus))


def _fit(lead: Callable[[Team], None], name: str, needs: Needs, storage: Storage | None) -> None:
    from ray import train
    from ray.train.torch import TorchTrainer

    from lab.cluster.rendezvous import Rendezvous

    # Checkpoints are the work's own, so Ray Train's folder holds nothing to keep.
    with environment(SETTINGS), tempfile.TemporaryDirectory(prefix="mlip-lab-") as scratch:
        trainer = TorchTrainer(
            lambda: _rank(lead, needs, storage),
            torch_config=Rendezvous(
                # NCCL refuses two ranks on one card.
                "cpu:gloo,cuda:nccl" if needs.gpus >= 1 else "gloo",
                timeout_s=PATIENCE_SECONDS,
            ),
            scaling_config=train.ScalingConfig(
                num_workers=needs.workers,
                use_gpu=bool(needs.gpus),
                resources_per_worker=needs.bundle,
            ),
            run_config=train.RunConfig(
                name=re.sub(r"[^\w ,.=-]", "_", name)[:200],
                storage_path=scratch,
                failure_config=train.FailureConfig(max_failures=RETRIES),
            ),
        )
        try:
            error = trainer.fit().return_value
        except train.WorkerGroupError as failure:
            # The other ranks fail too, as their peer is gone.
            causes = [getattr(own, "_base_exc", own) for own in failure.worker_failures.values()]
            plain = (own for own in causes if isinstance(own, InputError | OSError))
            raise next(plain, None) or lost(causes[0]) from failure
    if error:
        raise error


def _rank(lead: Callable[[Team], None], needs: Needs, storage: Storage | None) -> Exception | None:
    """Returns an error that another try would not mend. Ray Train retries those that are raised."""
    from ray import train
    from torch import distributed

    faults: list[Any] = [None] * needs.workers
    try:
        require_storage(storage)
        distributed.all_gather_object(faults, None)
    except InputError as error:
        distributed.all_gather_object(faults, error)
    if any(faults):
        return next(filter(None, faults))
    if train.get_context().get_world_rank():
        with threads(needs.cores):
            follow(needs.gpus)
        return None
    try:
        with leading(needs.gpus) as team:
            lead(team)
    except (InputError, FloatingPointError) as error:
        return error
    return None
