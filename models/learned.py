"""A trainable potential: any network, with references, a scale, conditioning and derivatives."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from ase.data import chemical_symbols
from torch import Tensor, nn

from models.architectures import ARCHITECTURES
from models.batch import Batch
from models.condition import State
from models.conditioning import Film
from models.constants import constant
from models.domain import Domain
from models.network import AtomInputs, ParameterRole
from models.potential import Output, Prediction

Conditioning = Literal["none", "input", "every_layer"]
CONDITIONING = ParameterRole(depth=-1)  # outside the layers, so never frozen


@dataclass(frozen=True)
class Blueprint:
    """All that defines a learned potential except its weights."""

    architecture: str
    shape: Any
    domain: Domain
    conditioning: Conditioning = "none"
    heads: dict[str, int] = field(default_factory=dict)  # readout of each fidelity; absent means 0
    dtype: Literal["float32", "float64"] = "float32"
    target: Literal["total", "adsorption"] = "total"
    gas_references: dict[str, float] = field(
        default_factory=dict
    )  # eV, behind an adsorption target

    @cached_property
    def states(self) -> list[State]:
        """Those with an energy offset of their own: none, in a model that ignores its condition."""
        seen = self.domain.seen if self.conditioning != "none" else {}
        return list(dict.fromkeys(condition.state for condition in seen))

    @property
    def n_heads(self) -> int:
        return max(self.heads.values(), default=0) + 1


class LearnedPotential(nn.Module):
    """energy = offset[fidelity, state] + sum(reference[fidelity, element] + scale * network)."""

    conservative = True
    outputs: frozenset[Output] = frozenset({"energy", "forces", "stress", "features"})

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.domain = domain = blueprint.domain
        shape, dtype = blueprint.shape, getattr(torch, blueprint.dtype)
        build = ARCHITECTURES[blueprint.architecture].build
        self.network = build(shape, domain.elements, blueprint.n_heads, dtype)
        n_sites = {"none": 0, "input": 1, "every_layer": shape.layers}[blueprint.conditioning]
        self.film = Film(domain.seen, n_sites, shape.channels, dtype) if n_sites else None
        size = len(domain.fidelities), len(domain.elements)
        self.references = nn.Buffer(torch.zeros(size, dtype=torch.float64))  # eV per atom
        size = len(domain.fidelities), len(blueprint.states)
        self.offsets = nn.Buffer(torch.zeros(size, dtype=torch.float64))  # eV per structure
        self.scales = nn.Buffer(torch.ones(blueprint.n_heads, dtype=torch.float64))  # eV
        rows = np.full(len(chemical_symbols), len(domain.elements))  # out of range if unlisted
        rows[list(domain.elements)] = np.arange(len(domain.elements))
        self.species = constant(rows, torch.int64)
        self.heads = constant([blueprint.heads.get(f, 0) for f in domain.fidelities], torch.int64)

    @property
    def cutoff(self) -> float:
        return float(self.blueprint.shape.cutoff)

    @property
    def device(self) -> torch.device:
        return self.references.device

    def role(self, parameter: str) -> ParameterRole:
        owner, _, name = parameter.partition(".")
        return self.network.role(name) if owner == "network" else CONDITIONING

    def initialise(self, generator: torch.Generator, sample: Batch) -> None:
        if self.film is not None:
            nn.init.normal_(self.film.embedding, generator=generator)
        with torch.no_grad():
            self.network.initialise(generator, sample, self._inputs(sample)[0])

    def forward(
        self, batch: Batch, outputs: Collection[Output] = ("energy", "forces")
    ) -> Prediction:
        """In training mode the outputs can be differentiated by the weights."""
        derivatives = "forces" in outputs or "stress" in outputs
        with torch.set_grad_enabled(derivatives or self.training):
            vectors = batch.vectors.detach().requires_grad_(derivatives)
            atoms, references, offsets = self._inputs(batch)
            energies, features = self.network(batch._replace(vectors=vectors), atoms)
            energy = offsets + batch.sum_atoms(references + self.scales[atoms.head] * energies)
            forces = stress = None
            if derivatives:
                (pulls,) = torch.autograd.grad(energy.sum(), vectors, create_graph=self.training)
                forces, stress = (
                    forces_from(batch, pulls),
                    _stress(batch, pulls) if "stress" in outputs else None,
                )
        if not self.training:
            energy, features = energy.detach(), features.detach()
        return Prediction(energy, forces, stress, features if "features" in outputs else None)

    def features(self, batch: Batch) -> Tensor:
        """[atoms, features], which can be differentiated by the batch's vectors."""
        features: Tensor = self.network(batch, self._inputs(batch)[0])[1]
        return features

    def _inputs(self, batch: Batch) -> tuple[AtomInputs, Tensor, Tensor]:
        """Also references [atoms] and offsets [structures]."""
        # Evaluation may ask for conditions that training lacked.
        conditions = [self.domain.nearest(condition) for condition in batch.conditions]
        rows = batch.structure.new_tensor(
            [self.domain.fidelities.index(str(c.fidelity)) for c in conditions]
        )
        states = self.offsets.new_tensor(
            [[c.state == state for state in self.blueprint.states] for c in conditions]
        )
        fidelity, species = rows[batch.structure], self.species[batch.numbers]
        shifts = (
            None if self.film is None else self.film(conditions).index_select(1, batch.structure)
        )
        atoms = AtomInputs(species, self.heads[fidelity], shifts)
        return atoms, self.references[fidelity, species], (self.offsets[rows] * states).sum(1)


def forces_from(batch: Batch, pulls: Tensor) -> Tensor:
    """`pulls` is [pairs, 3], the energy's gradient by the pair vectors."""
    zeros = pulls.new_zeros(len(batch.numbers), 3)
    return zeros.index_add(0, batch.pairs[:, 0], pulls).index_add(
        0, batch.pairs[:, 1], pulls, alpha=-1
    )


def _stress(batch: Batch, pulls: Tensor) -> Tensor:
    virials = pulls.new_zeros(len(batch.cells), 3, 3).index_add(
        0, batch.structure[batch.pairs[:, 0]], batch.vectors[:, :, None] * pulls[:, None]
    )
    inverse = batch.volumes.reciprocal()[:, None, None]
    # NaN without a cell, but not in the gradient, which other structures share.
    return torch.where(inverse.isnan(), inverse, (virials + virials.mT) * inverse.nan_to_num() / 2)
