"""A mace-torch `.model` file as one of our potentials. Each head becomes a fidelity."""

import logging
from math import isclose, sqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.model_files.inert_pickle import Inert, read_inert
from lab.model_files.mace_arguments import head_names, read_arguments, shape_of
from lab.model_files.mace_layout import contraction_name, links
from models.condition import UNNAMED_FIDELITY, Condition
from models.domain import Domain
from models.errors import InputError
from models.learned import Blueprint, LearnedPotential
from models.mace.network import Mace
from models.mace.product_basis import polynomials, symmetrise
from models.mace.radial import AGNESI, SOFT_STEEPNESS
from models.mace_torch import MaceTorch, MaceTorchShape

log = logging.getLogger(__name__)

# Numbers that our MACE holds fixed, and that a file may have trained.
CONSTANTS = {
    **{f"radial_embedding.distance_transform.{name}": value for name, value in AGNESI.items()},
    "radial_embedding.distance_transform.alpha": SOFT_STEEPNESS,
    "pair_repulsion_fn.a_exp": 0.3,
    "pair_repulsion_fn.a_prefactor": 0.4543,
}


def read_mace_torch(path: Path) -> LearnedPotential:
    source = read_inert(path)
    kind = source.kind if isinstance(source, Inert) else type(source).__name__
    if kind not in ("MACE", "ScaleShiftMACE"):
        raise InputError(
            f"{path} holds a {kind}. Give a MACE or ScaleShiftMACE, as mace_run_train writes in"
            " NAME.model."
        )
    if hasattr(source, "joint_embedding"):
        raise InputError(
            f"{path} embeds {', '.join(source.embedding_specs)} in mace-torch's own way, which is"
            " not supported."
        )
    try:
        return _convert(source, path).eval()
    except (AttributeError, KeyError, IndexError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{path} is a variant of MACE that is not supported ({str(error).splitlines()[0]})."
        ) from error


def _convert(source: Inert, path: Path) -> LearnedPotential:
    weights, arguments = dict(source.tensors()), read_arguments(source)
    shape: Any = shape_of(arguments)
    if any(
        not isclose(weights.get(name, value), value, rel_tol=1e-6)
        for name, value in CONSTANTS.items()
    ):
        shape = None
    if shape is None:
        log.warning(
            "%s is a variant of MACE that the fast path does not cover, so mace-torch runs it.",
            path,
        )

    names = [
        UNNAMED_FIDELITY if name.lower() == UNNAMED_FIDELITY else name
        for name in head_names(source)
    ]
    # mace-torch's fine-tuning keeps the replayed head first, as pt_head.
    default = (
        UNNAMED_FIDELITY
        if UNNAMED_FIDELITY in names
        else next((n for n in names if n != "pt_head"), names[0])
    )
    elements = tuple(weights["atomic_numbers"].tolist())
    seen = {Condition(name): frozenset(elements) for name in names}
    model = LearnedPotential(
        Blueprint(
            architecture="mace" if shape else "mace_torch",
            shape=shape or MaceTorchShape(arguments),
            domain=Domain(elements, seen, default, any_fidelity=names == [UNNAMED_FIDELITY]),
            heads={name: head for head, name in enumerate(names)},
            dtype=(
                "float64"
                if weights["node_embedding.linear.weight"].dtype == torch.float64
                else "float32"
            ),
        )
    )
    shift = weights.get("scale_shift.shift", torch.zeros(1)).double().reshape(-1, 1)
    model.references.copy_(
        weights["atomic_energies_fn.atomic_energies"].double().reshape(-1, len(elements)) + shift
    )
    model.scales.copy_(weights.get("scale_shift.scale", torch.ones(1)).reshape(-1))
    divisors = [
        float(interaction.avg_num_neighbors) for interaction in source.interactions.children
    ]
    if isinstance(model.network, Mace):
        _fill_mace(model.network, weights, divisors, len(names))
    elif isinstance(model.network, MaceTorch):
        _fill_mace_torch(model.network.module, weights, divisors)
    return model


def _fill_mace(
    network: Mace, weights: dict[str, Tensor], divisors: list[float], n_heads: int
) -> None:
    shape = network.shape
    for index, (layer, divisor) in enumerate(zip(network.each_layer(), divisors, strict=True)):
        layer.divisor.fill_(1.0 if shape.density else divisor)
        for degree in range(len(layer.contraction.path_counts)):
            for order in range(1, shape.correlation + 1):
                name = contraction_name(index, degree, order, shape.correlation)
                tensor = weights[f"{name.partition('.weights')[0]}.U_matrix_{order}"]
                weights[name] = _on_our_paths(weights[name], tensor, shape.max_ell, order, degree)
    for head in range(n_heads):
        for link in links(network, list(range(len(network.embedding))), head):
            link.fill(_of_head(link.theirs, weights[link.theirs], shape.channels, head, n_heads))


def _on_our_paths(weight: Tensor, tensor: Tensor, max_ell: int, order: int, degree: int) -> Tensor:
    """The same polynomials, if the file couples along other paths, as cuEquivariance does."""
    dense = tensor.double().movedim(-1, 0).reshape(tensor.shape[-1], 2 * degree + 1, -1).numpy()
    theirs, ours = symmetrise(dense, max_ell, order)[0], polynomials(max_ell, order, degree)[0]
    if theirs.shape == ours.shape and np.allclose(theirs, ours, atol=1e-5):
        return weight
    change = np.linalg.lstsq(
        ours.reshape(len(ours), -1).T, theirs.reshape(len(theirs), -1).T, rcond=1e-10
    )[0]
    return torch.from_numpy(change) @ weight.double()


def _of_head(name: str, weight: Tensor, channels: int, head: int, n_heads: int) -> Tensor:
    """A readout's weight as a model with only that head would hold it."""
    if not name.startswith("readouts"):
        return weight
    if ".linear_2." in name:
        return weight.view(n_heads, -1, n_heads)[head, :, head] / sqrt(n_heads)
    return weight.view(channels, n_heads, -1)[:, head]


def _fill_mace_torch(module: Any, weights: dict[str, Tensor], divisors: list[float]) -> None:
    outside = ("scale_shift", "atomic_energies_fn")
    module.load_state_dict(
        {k: v for k, v in weights.items() if not k.startswith(outside)}, strict=False
    )
    if missing := [
        name for name, weight in module.named_parameters() if weight.numel() and name not in weights
    ]:
        raise KeyError(missing[0])
    for interaction, divisor in zip(module.interactions, divisors, strict=True):
        interaction.avg_num_neighbors.fill_(divisor)
