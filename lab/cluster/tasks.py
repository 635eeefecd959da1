"""Runs a function on many items as Ray tasks, and hands back each result as it comes."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, Self, TypeVar

from models.errors import InputError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
QUEUED = 4  # tasks submitted for each that can run, so that no core waits for the driver
LOST_WORKER_RETRIES = 3


class TaskPool(Generic[Item, Result]):
    """Use it inside a `ray_session`. Leaving it drops the tasks that have not started."""

    def __init__(self, work: Callable[[Shared, Item], Result], shared: Shared, cores: int) -> None:
        import ray

        most = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        if cores > most:
            raise InputError(
                f"A task needs {cores} cores, but no machine has more than {most:g}. Lower `cores`."
            )
        self._remote: Any = ray.remote(num_cpus=cores, max_retries=LOST_WORKER_RETRIES)(work)
        self._shared, self._room = shared, QUEUED * int(ray.cluster_resources()["CPU"] // cores)
        self.running: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        for task in self.running:
            ray.cancel(task)

    @property
    def has_room(self) -> bool:
        return len(self.running) < self._room

    def submit(self, item: Item) -> None:
        self.running.append(self._remote.remote(self._shared, item))

    def results(self, timeout: float | None = None) -> list[Result]:
        """The next one, or none if `timeout` seconds pass."""
        import ray

        done, self.running = ray.wait(self.running, timeout=timeout)
        return list(ray.get(done))


def run_tasks(
    work: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item], cores: int
) -> Generator[Result, None, None]:
    with TaskPool(work, shared, cores) as pool:
        for item in items:
            if not pool.has_room:
                yield from pool.results()
            pool.submit(item)
        while pool.running:
            yield from pool.results()
