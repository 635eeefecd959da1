"""Prices. They are not part of a trial's identity, so changing them trains nothing again."""

from typing import Literal

from strategies.section import Amount, Section


class CostSettings(Section):
    core_hours_per_gpu_hour: Amount = 40.0
    label_seconds: Amount = 0.25  # the size law: label_seconds * atoms ** label_exponent
    label_exponent: Amount = 2.0
    replay: Literal["sunk", "paid"] = "sunk"
    init: Literal["sunk", "paid"] = "sunk"
