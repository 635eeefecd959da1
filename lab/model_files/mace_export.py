"""One of our potentials, under one condition, as a mace-torch model."""

from pathlib import Path
from typing import Any

import torch

from lab.files import atomic
from lab.model_files.mace_arguments import arguments_of
from lab.model_files.mace_layout import links
from models.condition import Condition
from models.errors import InputError
from models.learned import LearnedPotential
from models.mace.network import Mace
from models.mace_torch import MaceTorchShape, build_mace_torch


def to_mace_torch(
    model: LearnedPotential, asked: Condition, dtype: torch.dtype = torch.float64
) -> Any:
    """It holds only the elements that the model was trained on."""
    network, domain = model.network, model.domain
    if not isinstance(network, Mace):
        raise InputError(
            f"Only `mace` models can be exported; this is a `{model.blueprint.architecture}`."
        )
    if model.blueprint.conditioning == "every_layer" and network.shape.layers > 1:
        raise InputError(
            "This model's condition cannot be folded in: mace-torch has no bias between its layers."
            " Train with model.conditioning=input."
        )
    elements = sorted(domain.trained_elements)
    species = [domain.elements.index(number) for number in elements]
    condition = _one_condition(model, asked)
    head = model.blueprint.heads.get(condition.fidelity, 0)

    module = build_mace_torch(MaceTorchShape(arguments_of(network.shape)), elements, 1, dtype)
    state = module.state_dict()
    with torch.no_grad():
        for link in links(network, species, head):
            state[link.theirs].copy_(link.export())
        if model.film is not None:
            embedding = state["node_embedding.linear.weight"].view(len(elements), -1)
            embedding += model.film([condition])[0].cpu() * len(elements) ** 0.5
        state["atomic_energies_fn.atomic_energies"].copy_(
            model.references[domain.fidelities.index(condition.fidelity), species]
        )
        state["scale_shift.scale"].copy_(model.scales[head])
    for interaction, layer in zip(module.interactions, network.each_layer(), strict=True):
        interaction.avg_num_neighbors.copy_(layer.divisor)
    return module


def _one_condition(model: LearnedPotential, asked: Condition) -> Condition:
    domain = model.domain
    condition = domain.complete(asked, domain.trained_elements)
    # Without a structure, its electrons cannot settle the multiplicity.
    stated = [spin for spin in domain.values["spin"] if isinstance(spin, int)]
    usual = None if None in domain.values["spin"] else min(stated)
    condition = condition._replace(spin=asked.spin or usual)
    domain.require(condition, (), "export")
    return condition


def write_mace_torch(model: LearnedPotential, path: Path, asked: Condition) -> None:
    module = to_mace_torch(model, asked)
    with atomic(path) as partial:
        torch.save(module, partial)
