"""Who does a workload: this process alone, or with followers in a torch.distributed group.

Only the leader, rank 0, has an optimiser and files. It sends out weights and gets back sums. So
ranks cannot drift apart, even on unlike processors, and whatever trains a model can use a team.
"""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from torch import distributed as dist

from lab.training.hardware import best_device
from lab.training.optimizer import set_weights
from lab.training.workload import Share, Workload


class Order(IntEnum):
    END = 0
    STEP = 1
    VALIDATE = 2


class Team:
    """Of one."""

    size = 1

    def __init__(self, gpus: float | None) -> None:
        """`gpus` are each rank's, as Ray booked them, or as the user gave them."""
        self.device, self.others_cpu_seconds = best_device(gpus), 0.0
        self.gpus = (gpus or 1.0) if self.device.type == "cuda" else 0.0

    @contextmanager
    def at_work(self, workload: Workload, step: int) -> Iterator[None]:
        """`step` batches are done. Each later one must be passed to `gradient`, in order."""
        self.workload = workload
        yield

    def gradient(self, positions: list[int]) -> Tensor:
        return self._sum(Order.STEP, partial(self.workload.gradient, positions))

    def errors(self) -> Tensor:
        return self._sum(Order.VALIDATE, self.workload.errors)

    def _sum(self, order: Order, part: Callable[[Share], Tensor]) -> Tensor:
        return part(Share())


class _Group(Team):
    def __init__(self, gpus: float | None) -> None:
        super().__init__(gpus)
        self.size = dist.get_world_size()

    @contextmanager
    def at_work(self, workload: Workload, step: int) -> Iterator[None]:
        self.workload = workload
        torch.save((workload, step), message := io.BytesIO())
        _announced(message.getvalue())
        try:
            yield
        finally:
            _ordered(workload, Order.END)

    def _sum(self, order: Order, part: Callable[[Share], Tensor]) -> Tensor:
        weights = _ordered(self.workload, order)[:-1]
        own = weights.new_zeros(len(weights) if order == Order.STEP else 3, dtype=torch.float64)
        try:
            own = part(Share(0, self.size))
        finally:  # the followers wait in this sum, and must get to hear of the end
            total = _summed(own, 0.0)
        self.others_cpu_seconds += float(total[-1])
        return total[:-1].to(own.device)


@contextmanager
def leading(gpus: float) -> Iterator[Team]:
    """For rank 0, while the others `follow`."""
    try:
        yield _Group(gpus)
    finally:
        _announced(None)


def follow(gpus: float) -> None:
    """Takes a share of each workload that the leader sends, until it has no more."""
    share = Share(dist.get_rank(), dist.get_world_size())
    while message := _announced(None):
        workload, step = torch.load(io.BytesIO(message), best_device(gpus), weights_only=False)
        batches, clock = islice(workload.batches(), step, None), time.process_time()
        while order := Order(int((news := _ordered(workload, Order.END))[-1])):
            set_weights(workload.weights, news[:-1])
            is_step = order == Order.STEP
            own = workload.gradient(next(batches), share) if is_step else workload.errors(share)
            before, clock = clock, time.process_time()
            _summed(own, clock - before)


def _announced(message: bytes | None) -> bytes | None:
    """The leader's. Through the CPU, where waiting for it costs nothing."""
    dist.broadcast_object_list(box := [message], 0, device=torch.device("cpu"))
    return box[0]


def _ordered(workload: Workload, order: Order) -> Tensor:
    """The leader's weights, and after them its order."""
    news = _with_tail(nn.utils.parameters_to_vector(workload.weights).detach(), order)
    dist.broadcast(news, 0)
    return news


def _summed(own: Tensor, cpu_seconds: float) -> Tensor:
    """Whole on the leader only."""
    dist.reduce(total := _with_tail(own, cpu_seconds), 0)
    return total


def _with_tail(vector: Tensor, last: float) -> Tensor:
    """Ranks that share a GPU cannot use NCCL, and go through the CPU."""
    joined = torch.cat([vector, vector.new_full([1], last)])
    return joined if "nccl" in dist.get_backend() else joined.cpu()
