"""Where a command's heavy work runs: in its own process, or on a cluster's workers."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from lab.cluster.capacity import Needs, Room, settled, watching
from lab.cluster.session import joins_cluster, ray_session
from lab.cluster.storage import Storage, shared_storage
from lab.cluster.tasks import TaskPool
from lab.config.cost import CostSettings
from lab.config.resources import Resources
from lab.cost.meter import Meter, charge

if TYPE_CHECKING:
    import torch

    from lab.cluster.teams import Tell, Work

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Site:
    """Without `needs`, this process."""

    needs: Needs | None = None
    storage: Storage | None = None
    cores: int | None = None  # these two are for work in this process
    gpus: float | None = None

    @property
    def device(self) -> "torch.device":
        from lab.training.hardware import best_device

        return best_device(self.gpus)

    def meter(self, prices: CostSettings) -> Meter:
        return Meter(prices, self.device.type == "cuda")

    def within(self) -> "Site":
        """For a process that holds one worker's resources itself."""
        assert self.needs
        return Site(cores=self.needs.cores, gpus=self.needs.gpus)

    def without_gpus(self) -> "Site":
        return replace(self, needs=self.needs and self.needs._replace(gpus=0.0), gpus=0.0)

    def train(self, work: "Work", name: str, hear: "Tell | None" = None) -> None:
        from lab.cluster.teams import Team, run_team

        if self.needs:
            run_team(work, name, self.needs, self.storage, hear)
        else:
            work(Team(self.gpus), hear or (lambda news: None))

    def parts(self, most: int) -> int:
        """Into how many to cut work that `map` is to spread."""
        return min(most, Room(self.needs._replace(workers=1))()) if self.needs else 1

    def map(
        self,
        work: "Callable[[Shared, Item, torch.device], Result]",
        shared: Shared,
        items: Iterable[Item],
    ) -> Iterator[Result]:
        """In order. `work` gets all that it needs by value, and its time counts on our `Meter`s."""
        if not self.needs:
            yield from (work(shared, item, self.device) for item in items)
            return
        one, name = self.needs._replace(workers=1), work.__name__.strip("_")
        pool = TaskPool(name, partial(_timed, work, one.cores, one.gpus), shared, one)
        for result, cpu_seconds, seconds in pool.in_order(items):
            charge(cpu_seconds, one.gpus * seconds)
            yield result


HERE = Site()


def _timed(
    work: Callable[..., Any], cores: int, gpus: float, shared: Any, item: Any
) -> tuple[Any, float, float]:
    from lab.training.hardware import best_device, threads

    cpu, wall = time.process_time(), time.perf_counter()
    with threads(cores):
        result = work(shared, item, best_device(gpus))
    return result, time.process_time() - cpu, time.perf_counter() - wall


def is_spread(resources: Resources) -> bool:
    return resources.workers > 1 or resources.dashboard or joins_cluster()


@contextmanager
def site_for(
    resources: Resources, out: Path | None = None, inputs: Iterable[Path] = ()
) -> Iterator[Site]:
    """This process, unless there is a cluster or more than one worker."""
    if is_spread(resources):
        with on_ray(resources, out, inputs) as site:
            yield site
    else:
        yield Site(cores=resources.cores, gpus=resources.gpus)


@contextmanager
def on_ray(resources: Resources, out: Path | None, inputs: Iterable[Path]) -> Iterator[Site]:
    """Fails before any work if the resources are not to be had, or a node cannot see a path."""
    # Without the dashboard, Ray Train cannot free the cores of a run whose controller was killed.
    with ray_session(dashboard=resources.dashboard or resources.workers > 1), ExitStack() as stack:
        needs = settled(
            "A run",
            resources.workers,
            resources.cores or 1,
            resources.gpus,
            "workers, cores or gpus",
        )
        stack.enter_context(watching(needs))
        storage = stack.enter_context(shared_storage(out, inputs)) if out else None
        yield Site(needs, storage, needs.cores, gpus=0.0)  # Ray has given this process no GPU
