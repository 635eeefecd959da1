"""Reads recipes and sweeps."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from lab.config.reading import SHIPPED, Config, Override, anchored, assign, gather, validate
from lab.config.recipe import PRETRAIN, Recipe, named_sets
from lab.config.sweep import Sweep, dotted_space
from lab.model_files.foundation import FOUNDATION_MODELS
from models.errors import InputError

Settings = TypeVar("Settings", bound=Recipe)


class IsCampaignError(InputError):
    pass


def load(schema: type[Settings], config: Config, overrides: Iterable[Override] = ()) -> Settings:
    raw, place = gather(config, overrides, SHIPPED, anchor_recipe, override_setting)
    if "oracle" in raw:
        raise IsCampaignError(
            f"{place} has an `oracle`, so it is a campaign. Run it with `lab campaign`."
        )
    if schema is Recipe and (swept := {"space", "search", "seeds"} & set(raw)):
        raise InputError(f"{place} has `{min(swept)}`, so it is a sweep. Run it with `lab sweep`.")
    return validate(schema, raw, place)


def with_changes(base: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """The recipe with settings replaced under their dotted keys."""
    raw = base.model_dump(include=set(Recipe.model_fields), exclude_unset=True)
    for key, value in changes.items():
        assign(raw, key, copy.deepcopy(value))
    return validate(Recipe, raw, "space")


def override_setting(raw: dict[str, Any], key: str, value: Any) -> None:
    """Overriding a swept setting fixes it, or the override would have no effect."""
    section, _, rest = key.partition(".")
    if "space" in raw or section == "space":
        raw["space"] = dotted_space(raw.get("space"))
    if isinstance(raw.get("space"), dict):
        if section == "space" and rest:
            raw["space"][rest] = value
            return
        raw["space"].pop(key, None)
    if key == "seed":
        raw.pop("seeds", None)
    assign(raw, key, value)


def anchor_recipe(raw: dict[str, Any], folder: Path) -> None:
    def source(value: Any) -> Any:
        if isinstance(value, list):
            return [source(item) for item in value]
        if isinstance(value, dict):
            return {**value, "path": source(value["path"])} if "path" in value else value
        return anchored(value, folder)

    if isinstance(data := raw.get("data"), dict):
        for key in {"train", "val", "replay", "isolated_atoms"} & set(data):
            data[key] = source(data[key])
        if "gas_references" in data:
            data["gas_references"] = anchored(data["gas_references"], folder, ["aqcat25"])
        if "test" in data:
            data["test"] = {name: source(given) for name, given in named_sets(data["test"]).items()}
    for section in (raw, raw.get("space")):
        if isinstance(section, dict) and "init" in section:
            section["init"] = anchored(section["init"], folder, (PRETRAIN, *FOUNDATION_MODELS))


def load_sweep(config: Config, overrides: Iterable[Override]) -> Sweep:
    sweep = load(Sweep, config, overrides)
    for key, axis in sweep.space.items():
        for value in axis.values:
            with_changes(sweep, {key: value})
    return sweep
