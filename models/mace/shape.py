"""The sizes and variants that define a MACE.

The defaults are those of mace-torch's ScaleShiftMACE, but narrower.
"""

from dataclasses import dataclass
from typing import Literal

from models.errors import InputError

LIMITS = {
    "channels": (1, 1024),
    "cutoff": (0.5, 20),
    "layers": (1, 6),
    "max_l": (0, 2),
    "max_ell": (1, 3),
    "correlation": (1, 3),
    "n_bessel": (1, 64),
    "envelope_power": (2, 20),
    "readout_width": (1, 1024),
}


@dataclass(frozen=True)
class MaceShape:
    channels: int = 32
    cutoff: float = 5.0  # Å
    layers: int = 2
    max_l: int = 1  # highest degree of the features passed between layers
    max_ell: int = 3  # highest degree of the spherical harmonics
    correlation: int = 3
    n_bessel: int = 8
    envelope_power: int = 5
    radial_widths: tuple[int, ...] = (64, 64, 64)
    readout_width: int = 16
    residual_first: bool = True  # the first layer has a skip connection, like the others
    density: bool = False  # divide messages by a learned density
    distance_transform: Literal["none", "agnesi", "soft"] = "none"
    zbl: bool = False  # add the screened repulsion of nuclei

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            if not least <= getattr(self, name) <= most:
                raise InputError(
                    f"{name} is {getattr(self, name)}; it must be from {least} to {most}"
                )
        if self.max_l > self.max_ell:
            raise InputError("max_l must not exceed max_ell")
        if not self.radial_widths or not all(1 <= width <= 1024 for width in self.radial_widths):
            raise InputError("radial_widths must list at least one width, each from 1 to 1024")
