"""The contract that every potential keeps."""

from collections.abc import Collection
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from models.batch import Batch

Output = Literal["energy", "forces", "stress", "features"]


class Prediction(NamedTuple):
    """Outputs that were not asked for are None."""

    energy: Tensor  # [structures] eV, float64
    forces: Tensor | None  # [atoms, 3] eV/Å
    stress: Tensor | None  # [structures, 3, 3] eV/Å³, with ASE's sign
    features: Tensor | None  # [atoms, features], invariant to rotation


class Potential(Protocol):
    @property
    def cutoff(self) -> float:
        """Å. Batches must hold all pairs within it."""

    @property
    def outputs(self) -> frozenset[Output]: ...

    @property
    def conservative(self) -> bool:
        """Whether the forces are the energy's negative gradient."""

    @property
    def device(self) -> torch.device: ...

    def __call__(self, batch: Batch, outputs: Collection[Output]) -> Prediction: ...


class Sum:
    """Potentials add. They must have one cutoff, as they get the same batch."""

    def __init__(self, *parts: Potential) -> None:
        self.parts, self.device = parts, parts[0].device
        [self.cutoff] = {part.cutoff for part in parts}
        self.conservative = all(part.conservative for part in parts)
        self.outputs = frozenset.intersection(*(part.outputs for part in parts)) - {"features"}

    def __call__(self, batch: Batch, outputs: Collection[Output]) -> Prediction:
        energies, *others, _ = zip(*(part(batch, outputs) for part in self.parts), strict=True)
        forces, stress = (
            torch.stack(terms).sum(0) if name in outputs else None
            for name, terms in zip(("forces", "stress"), others, strict=True)
        )
        return Prediction(torch.stack(energies).sum(0), forces, stress, None)
