"""What moves walkers. Saying so needs no torch."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from lab.cluster.site import HERE, Site
from lab.data.dataset import Library


@dataclass(frozen=True)
class Driver:
    potential: str | dict[str, Any] | None  # as an oracle is given
    at_once: int = 64
    site: Site = HERE
    labelled: tuple[Library, pl.DataFrame] | None = None  # what a model has seen, for a bias
