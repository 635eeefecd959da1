"""One of our potentials, under one condition, as a mace-torch model."""

import logging
from pathlib import Path
from typing import Any

import torch

from lab.files import atomic
from lab.model_files.mace_arguments import arguments_of
from lab.model_files.mace_layout import links
from models.condition import Condition
from models.errors import InputError, at
from models.learned import LearnedPotential
from models.mace.network import Mace
from models.mace_torch import MaceTorchShape, build_mace_torch

log = logging.getLogger(__name__)


def to_mace_torch(
    model: LearnedPotential, asked: Condition, dtype: torch.dtype = torch.float64
) -> Any:
    network, domain = model.network, model.domain
    condition = _one_condition(model, asked)
    fidelity = str(condition.fidelity)
    head = model.blueprint.heads.get(fidelity, 0)
    with torch.no_grad():
        if isinstance(network, Mace):
            module = _converted(model, network, condition, head, dtype)
        else:
            module = build_mace_torch(
                network.shape, domain.elements, model.blueprint.n_heads, dtype
            )
            module.load_state_dict(network.get_submodule("module").state_dict())
            module.heads = [
                "Default" if index == head else f"unused{index}"
                for index in range(len(module.heads))
            ]
        species = model.species[module.atomic_numbers]
        module.atomic_energies_fn.atomic_energies.copy_(
            model.references[domain.fidelities.index(fidelity), species]
        )
        module.scale_shift.scale.copy_(model.scales[head])
    return module


def _converted(
    model: LearnedPotential, network: Mace, condition: Condition, head: int, dtype: torch.dtype
) -> Any:
    """With one head, and only the elements that the model was trained on."""
    if model.blueprint.conditioning == "every_layer" and network.shape.layers > 1:
        raise InputError(
            "This model's condition cannot be folded in: mace-torch has no bias between its layers."
            " Train with model.conditioning=input."
        )
    elements = sorted(model.domain.trained_elements)
    module = build_mace_torch(MaceTorchShape(arguments_of(network.shape)), elements, 1, dtype)
    state = module.state_dict()
    for link in links(network, model.species[elements].tolist(), head):
        state[link.theirs].copy_(link.export())
    if model.film is not None:
        embedding = state["node_embedding.linear.weight"].view(len(elements), -1)
        embedding += model.film([condition])[0].cpu() * len(elements) ** 0.5
    for interaction, layer in zip(module.interactions, network.each_layer(), strict=True):
        interaction.avg_num_neighbors.copy_(layer.divisor)
    return module


def _one_condition(model: LearnedPotential, asked: Condition) -> Condition:
    domain = model.domain
    condition = domain.complete(asked, domain.trained_elements)
    # Without a structure, its electrons cannot settle the multiplicity.
    condition = condition._replace(spin=asked.spin or domain.nearest(Condition()).spin)
    with at("export"):
        domain.require(condition, ())
    if len(domain.seen) > 1:
        stated = (
            f"{name}={value}"
            for name, value in condition._asdict().items()
            if len(domain.values[name]) > 1
        )
        log.info("The export predicts for %s, whatever the structure.", ", ".join(stated))
    states, row = model.blueprint.states, domain.fidelities.index(str(condition.fidelity))
    if condition.state in states and (
        offset := float(model.offsets[row, states.index(condition.state)])
    ):
        log.warning(
            "mace-torch has no term per structure, so this state's constant cannot be folded in."
            " Forces are the same; add %.6f eV to each energy.",
            offset,
        )
    return condition


def write_mace_torch(model: LearnedPotential, path: Path, asked: Condition) -> None:
    module = to_mace_torch(model, asked)
    with atomic(path) as partial:
        torch.save(module, partial)
