"""Which device and how many threads a run gets, and what their time costs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lab.config.cost import CostSettings


def best_device(gpus: float | None = None) -> torch.device:
    """CUDA when present, unless `gpus` is 0."""
    return torch.device("cuda" if gpus != 0 and torch.cuda.is_available() else "cpu")


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """By default at most 4: small batches gain little from more, and are billed for them."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or min(before, 4))
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Meter:
    """Core-hours of work: this process's CPU time, and on a GPU wall time at its price."""

    def __init__(self, prices: CostSettings, device: torch.device | None) -> None:
        self.rate = prices.core_hours_per_gpu_hour if device and device.type == "cuda" else 0.0
        self.last = self._now()

    def _now(self) -> float:
        return (time.process_time() + self.rate * time.perf_counter()) / 3600

    def lap(self) -> float:
        before, self.last = self.last, self._now()
        return self.last - before
