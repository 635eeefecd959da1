"""What sampling, selection and checks cost, wherever they ran."""

import time

from lab.config.cost import CostSettings

_elsewhere = {"cpu": 0.0, "gpu": 0.0}  # seconds; like the process's own clock, they only rise


def charge(cpu_seconds: float, gpu_seconds: float) -> None:
    """For work that was done for this process by another."""
    _elsewhere["cpu"] += cpu_seconds
    _elsewhere["gpu"] += gpu_seconds


class Meter:
    """Core-hours of work: CPU time, and on a GPU wall time at its price."""

    def __init__(self, prices: CostSettings, on_gpu: bool = False) -> None:
        self.rate, self.is_gpu = prices.core_hours_per_gpu_hour, on_gpu
        self.last = self._now()

    def _now(self) -> float:
        gpu_seconds = _elsewhere["gpu"] + (time.perf_counter() if self.is_gpu else 0.0)
        return (time.process_time() + _elsewhere["cpu"] + self.rate * gpu_seconds) / 3600

    def lap(self) -> float:
        before, self.last = self.last, self._now()
        return self.last - before
