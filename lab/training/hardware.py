"""Which device and how many threads a run gets."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
