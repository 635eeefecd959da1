"""Runs a function on many items as Ray tasks, and hands back each result as it comes."""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, TypeVar

from models.errors import InputError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
QUEUED = 4  # tasks submitted for each that can run, so that no core waits for the driver
LOST_WORKER_RETRIES = 3


def run_tasks(
    work: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item],
    cores: int,
) -> Generator[Result, None, None]:
    """Each task gets `cores`.

    Call it inside a `ray_session`. Closing it drops the tasks not started.
    """
    import ray

    most = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    if cores > most:
        raise InputError(
            f"A task needs {cores} cores, but no machine has more than {most:g}. Lower `cores`."
        )
    remote: Any = ray.remote(num_cpus=cores, max_retries=LOST_WORKER_RETRIES)(work)
    waiting, running = iter(items), list[Any]()
    room = QUEUED * int(ray.cluster_resources()["CPU"] // cores)
    try:
        while running := running + [
            remote.remote(shared, i) for i in islice(waiting, room - len(running))
        ]:
            [done], running = ray.wait(running)
            yield ray.get(done)
    finally:
        for task in running:
            ray.cancel(task)
