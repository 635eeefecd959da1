"""Runs a function on many items as Ray tasks, and hands back each result as it comes."""

import pickle
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, Self, TypeVar

from lab.cluster.capacity import Needs, Room
from lab.cluster.storage import Storage, require_storage
from models.errors import InputError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
QUEUED = 4  # tasks submitted for each that can run, so that no core waits for the driver
RETRIES = 3  # of work whose process or node was lost


def remote(function: Callable[..., Any], name: str, cores: int, gpus: float = 0.0) -> Any:
    import ray

    return ray.remote(
        name=name,
        num_cpus=cores,
        num_gpus=gpus,
        max_retries=RETRIES,
        max_calls=1 if gpus else 0,  # CUDA stays on the card that a process first had
        scheduling_strategy="DEFAULT",  # not within the resources of a Tune trial that submits it
    )(function)


def result_of(task: Any) -> Any:
    """Its errors are raised as if it had run here."""
    import ray

    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise lost(error) from error


def lost(error: Exception) -> InputError:
    reason = "".join([type(error).__name__, *(f": {x}" for x in str(error).splitlines()[:1])])
    return InputError(
        f"A worker failed {RETRIES + 1} times ({reason:.200}). It may have run out of"
        " memory. The same command goes on from here."
    )


def _guarded(common: tuple[Callable[[Any, Any], Any], Any, Storage | None], item: bytes) -> bytes:
    work, shared, storage = common
    require_storage(storage)
    return _packed(work(shared, pickle.loads(item)))


def _packed(value: Any) -> bytes:
    """Left to Ray, its arrays would arrive read-only."""
    from ray import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _unpacked(task: Any) -> Any:
    return pickle.loads(result_of(task))


class TaskPool(Generic[Item, Result]):
    """Use it inside a `ray_session`. Leaving it drops the tasks that have not started."""

    def __init__(
        self,
        name: str,
        work: Callable[[Shared, Item], Result],
        shared: Shared,
        needs: Needs,
        storage: Storage | None = None,
    ) -> None:
        import ray

        self._remote = remote(_guarded, name, needs.cores, needs.gpus)
        self._common, self._room = ray.put((work, shared, storage)), Room(needs)
        self.running: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        for task in self.running:
            ray.cancel(task)

    @property
    def has_room(self) -> bool:
        return len(self.running) < QUEUED * self._room()

    def submit(self, item: Item) -> None:
        self.running.append(self._remote.remote(self._common, _packed(item)))

    def results(self, timeout: float | None = None) -> list[Result]:
        """The next one, or none if `timeout` seconds pass."""
        import ray

        done, self.running = ray.wait(self.running, timeout=timeout)
        return list(map(_unpacked, done))

    def each(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        """In the order of their ending."""
        with self:
            for item in items:
                while not self.has_room:
                    yield from self.results()
                self.submit(item)
            while self.running:
                yield from self.results()

    def in_order(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        with self:
            for item in items:
                while not self.has_room:
                    yield _unpacked(self.running.pop(0))
                self.submit(item)
            while self.running:
                yield _unpacked(self.running.pop(0))
