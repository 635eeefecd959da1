"""Functions of a pair's length: the cutoff envelope, distance transforms and nuclear repulsion."""

import torch
from torch import Tensor

AGNESI = {"a": 1.0805, "q": 0.9183, "p": 4.5791}
SOFT_STEEPNESS = 4.0
ZBL_SCREENING = ((0.1818, 3.2), (0.5099, 0.9423), (0.2802, 0.4028), (0.02817, 0.2016))
COULOMB = 14.3996  # eV Å


def envelope(x: Tensor, power: int) -> Tensor:
    """DimeNet's polynomial: one at x = 0, and zero with two derivatives from x = 1 on."""
    x = x.clamp(max=1)
    rest = 1 - x
    return 1 - x**power * (1 + rest * (power + power * (power + 1) / 2 * rest))


def agnesi(lengths: Tensor, bond: Tensor) -> Tensor:
    """`bond` is the sum of the two covalent radii."""
    x = 2 * lengths / bond
    return 1 / (1 + AGNESI["a"] * x ** AGNESI["q"] / (1 + x ** (AGNESI["q"] - AGNESI["p"])))


def soft(lengths: Tensor, bond: Tensor) -> Tensor:
    """Holds lengths at 3/4 of the bond, and leaves them alone beyond 4/3 of it."""
    low, high = 3 / 4 * bond, 4 / 3 * bond
    switch = torch.sigmoid(2 * SOFT_STEEPNESS * (lengths - (low + high) / 2) / (high - low))
    return low + (lengths - low) * switch


def zbl(lengths: Tensor, bond: Tensor, charges: Tensor, power: int) -> Tensor:
    """Ziegler-Biersack-Littmark energy per pair, with mace-torch's screening length.

    `charges` is [pairs, 2].
    """
    reduced = lengths * (charges**0.3).sum(1) / (0.4543 * 0.529)
    screening = sum(weight * torch.exp(-decay * reduced) for weight, decay in ZBL_SCREENING)
    return COULOMB * charges.prod(1) / lengths * screening * envelope(lengths / bond, power)
