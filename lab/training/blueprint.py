"""Which model a recipe and its data call for."""

from dataclasses import replace

from lab.config.recipe import Recipe
from lab.training.examples import ENERGY_COLUMNS
from lab.training.training_data import TrainingData
from models.architectures import TRAINABLE
from models.condition import Condition
from models.domain import Domain
from models.errors import InputError
from models.learned import Blueprint, Conditioning
from strategies.formulas import elements_of


def blueprint_for(recipe: Recipe, data: TrainingData, base: Blueprint | None) -> Blueprint:
    """Raises where the recipe asks for what the data or the starting model cannot give."""
    seen = dict(base.domain.seen) if base else {}
    trained = set()
    for values, rows in data.frames.sort(Condition._fields).group_by(
        Condition._fields, maintain_order=True
    ):
        trained.add(condition := Condition(*values))
        seen[condition] = seen.get(condition, frozenset()) | elements_of(rows["formula"])
    listed = base.domain.elements if base else ()
    domain = Domain((*listed, *sorted(data.elements - set(listed))), seen, data.highest_fidelity)

    conditioning: Conditioning = base.conditioning if base else "none"
    if recipe.model.conditioning != "auto":
        conditioning = recipe.model.conditioning
    elif conditioning == "none" and len(trained) > 1:
        conditioning = "input"
    target = recipe.train.target
    if data.new[ENERGY_COLUMNS[target]].null_count() == len(data.new) and target == "adsorption":
        raise InputError(
            "train.target is adsorption, but no training frame has an adsorption energy. Give"
            " frames an `adsorption_energy`, or include the clean slabs and set"
            " data.gas_references."
        )
    gas = dict(data.gas_references) if target == "adsorption" else {}
    if base is None:
        model = recipe.model
        return Blueprint(
            model.name, model.shape(), domain, conditioning, {}, model.dtype, target, gas
        )

    check_compatible(recipe, base, conditioning)
    usual_head = base.heads.get(base.domain.default_fidelity, 0)
    heads = {name: base.heads.get(name, usual_head) for name in domain.fidelities}
    blueprint = replace(
        base,
        domain=domain,
        conditioning=conditioning,
        heads=heads,
        dtype=recipe.model.dtype,
        target=target,
        gas_references=gas,
    )
    if base.architecture not in TRAINABLE and (domain.elements != listed or conditioning != "none"):
        raise InputError(
            "init runs through mace-torch, so it cannot take new elements or conditioning. "
            "Use data with its elements, and set model.conditioning=none."
        )
    return blueprint


def check_compatible(recipe: Recipe, base: Blueprint, conditioning: str) -> None:
    if recipe.train.references != "linear":
        raise InputError(
            "train.references has no effect with init, whose own references are refitted."
            " Remove it."
        )
    asked = recipe.model.shape()
    for key in recipe.model.shape_settings:
        if getattr(asked, key) != (actual := getattr(base.shape, key, None)):
            raise InputError(
                f"model.{key} is {getattr(asked, key)}, but init has {actual}. Remove the setting."
            )
    order = ["none", "input", "every_layer"]
    if conditioning in order and order.index(conditioning) < order.index(base.conditioning):
        raise InputError(
            f"model.conditioning is {conditioning}, but init was trained with {base.conditioning}."
            " Remove the setting."
        )
