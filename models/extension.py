"""A trained potential with room for new elements and conditions, and the same predictions."""

from typing import Any

import torch
from torch import Tensor, nn

from models.condition import Condition, State
from models.learned import Blueprint, LearnedPotential


def _with_rows(values: Tensor, count: int, axis: int = 0) -> Tensor:
    """Appends rows that are the mean of the others: a new element starts as an average one."""
    extra = values.mean(axis, keepdim=True).repeat_interleave(count - values.shape[axis], axis)
    return torch.cat([values, extra], axis)


@torch.no_grad()
def extended(
    base: LearnedPotential, blueprint: Blueprint, generator: torch.Generator
) -> LearnedPotential:
    """`blueprint` must list the base's elements, fidelities and conditions first, in order."""
    model = LearnedPotential(blueprint)
    n_elements = len(blueprint.domain.elements)
    weights = base.network.state_dict()
    for name, _ in base.network.named_parameters():
        if base.network.role(name).first_axis == "element":
            weights[name] = _with_rows(weights[name], n_elements)
    model.network.load_state_dict(weights)
    model.scales.copy_(base.scales)

    # A new fidelity, charge or spin starts as what the base would have taken it for.
    def in_base(field: str, value: Any) -> Any:
        return getattr(base.domain.nearest(Condition()._replace(**{field: value})), field)

    rows = [
        base.domain.fidelities.index(in_base("fidelity", name))
        for name in blueprint.domain.fidelities
    ]
    model.references.copy_(_with_rows(base.references[rows], n_elements, axis=1))
    for column, state in enumerate(blueprint.states):
        if (source := State(*map(in_base, State._fields, state))) in base.blueprint.states:
            model.offsets[:, column] = base.offsets[rows, base.blueprint.states.index(source)]
    if model.film is not None and base.film is None:
        nn.init.normal_(model.film.embedding, generator=generator)
    elif model.film is not None and base.film is not None:
        model.film.output[: len(base.film.output)] = base.film.output
        rows = [base.film.rows[field, in_base(field, value)] for field, value in model.film.rows]
        model.film.embedding.copy_(base.film.embedding[rows])
    return model
