"""What a run is given to compute with."""

from typing import Annotated

from pydantic import Field

from strategies.section import Count, Section, Share


class Resources(Section):
    workers: Annotated[Count, Field(le=4096)] = 1
    cores: Count | None = None  # of each worker, as are the GPUs
    gpus: Share | None = None
    dashboard: bool = False
