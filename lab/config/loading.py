"""From a YAML file, a shipped study's name or a mapping, plus overrides, to checked settings."""

import copy
import difflib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from lab.config.recipe import PRETRAIN, Recipe, named_sets
from lab.config.section import Section
from lab.config.sweep import Sweep, dotted_space
from lab.files import PathLike
from lab.model_files.foundation import FOUNDATION_MODELS
from lab.model_files.native import temporary_copy
from models.errors import InputError
from models.learned import LearnedPotential

SHIPPED = Path(__file__).parents[2] / "tune_spaces"
MAX_BYTES = 1 << 20
MAX_VALUES = 100_000

Config = PathLike | Mapping[str, Any]
Override = str | Mapping[str, Any] | Iterable[str]
Settings = TypeVar("Settings", bound=Recipe)


def load(schema: type[Settings], config: Config, overrides: Iterable[Override] = ()) -> Settings:
    """Paths in a file are relative to it; all others to the working folder."""
    if isinstance(config, Mapping):
        place, raw = "config", _plain(config)
    else:
        path = _locate(config)
        place, raw = str(config), _read(path)
        _anchor_paths(raw, path.parent)
    for key, value in _pairs(overrides):
        _override(raw, key, _plain(value))
    _anchor_paths(raw, Path.cwd())
    if schema is Recipe and (swept := {"space", "search", "seeds"} & set(raw)):
        raise InputError(f"{place} has `{min(swept)}`, so it is a sweep. Run it with `lab sweep`.")
    return _validate(schema, raw, place)


def with_changes(base: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """The recipe with settings replaced under their dotted keys."""
    raw = base.model_dump(include=set(Recipe.model_fields), exclude_unset=True)
    for key, value in changes.items():
        _assign(raw, key, copy.deepcopy(value))
    return _validate(Recipe, raw, "space")


def _locate(config: PathLike) -> Path:
    for path in (
        Path(config).expanduser(),
        SHIPPED / f"{Path(config).name.removesuffix('.yaml')}.yaml",
    ):
        if path.is_file() and (
            path.parent != SHIPPED or Path(config).parent.name in ("", SHIPPED.name)
        ):
            return path.absolute()
    shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.yaml")))
    raise InputError(f"{config}: no such file, and not a shipped study ({shipped}).")


def _yaml(text: str | bytes, place: str) -> Any:
    """YAML 1.2, in which NO is text and 1e-3 a number."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{place}{line}: not valid YAML ({problem}).") from error


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than a config may be (1 MiB). Is it the right file?")
    raw = _yaml(path.read_bytes(), str(path))
    if not isinstance(raw, dict):
        raise InputError(f"{path} holds no settings. A config starts with `data: {{train: FILE}}`.")
    return dict(_plain(raw))


def _plain(value: Any) -> Any:
    """A deep copy in JSON's types. The limit stops YAML aliases that multiply."""
    budget = iter(range(MAX_VALUES))

    def convert(item: Any, depth: int) -> Any:
        if next(budget, None) is None or depth > 20:
            raise InputError(
                f"The config holds more than {MAX_VALUES} values, or refers to itself."
            )
        if isinstance(item, Mapping):
            return {str(key): convert(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple | range):
            return [convert(inner, depth + 1) for inner in item]
        if isinstance(item, LearnedPotential):
            item = temporary_copy(item)
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        return item.tolist() if hasattr(item, "tolist") else item

    return convert(value, 0)


def _pairs(overrides: Iterable[Override]) -> Iterable[tuple[str, Any]]:
    for override in overrides:
        if isinstance(override, Mapping):
            yield from override.items()
        elif not isinstance(override, str):
            yield from _pairs(override)
        elif "=" in override:
            key, _, text = override.partition("=")
            # A bare word is taken as it is: as YAML, a glob or a path with # or : would not
            # survive.
            parsed = (
                _yaml(text, override)
                if text[:1] in "[{'\"" or not set(text) & set("/*#:")
                else text
            )
            yield key.strip(), parsed
        else:
            raise InputError(
                f"'{override}' is not an override. Write key=value, such as train.steps=500."
            )


def _override(raw: dict[str, Any], key: str, value: Any) -> None:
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
    _assign(raw, key, value)


def _assign(raw: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if raw.get(parent) is None:
            raw[parent] = {}
        raw = raw[parent]
        if not isinstance(raw, dict):
            raise InputError(f"Cannot set {key}: '{parent}' is not a section. Set it as a whole.")
    raw[last] = value


def _anchor_paths(raw: dict[str, Any], folder: Path) -> None:
    def source(value: Any) -> Any:
        if isinstance(value, list):
            return [source(item) for item in value]
        if isinstance(value, dict):
            return {**value, "path": source(value["path"])} if "path" in value else value
        return (
            os.path.normpath(folder / Path(value).expanduser()) if isinstance(value, str) else value
        )

    def model(value: Any) -> Any:
        if isinstance(value, list):
            return [model(item) for item in value]
        return value if value in (PRETRAIN, *FOUNDATION_MODELS) else source(value)

    if isinstance(data := raw.get("data"), dict):
        for key in {"train", "val", "replay", "isolated_atoms"} & set(data):
            data[key] = source(data[key])
        if "test" in data:
            data["test"] = {name: source(given) for name, given in named_sets(data["test"]).items()}
    for section in (raw, raw.get("space")):
        if isinstance(section, dict) and "init" in section:
            section["init"] = model(section["init"])


def _validate(schema: type[Settings], raw: dict[str, Any], place: str) -> Settings:
    try:
        return schema.model_validate(raw)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{place}: {_explain(faults[0])}") from None


def _explain(fault: Mapping[str, Any]) -> str:
    # pydantic's path also holds list positions and the names of a union's members.
    parts = [p for p in fault["loc"] if isinstance(p, str) and not set(p) & set("<[")]
    key = ".".join(parts)
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(parts[-1], _known_keys(Section) - {parts[-1]}, n=1)
        return f"unknown key '{key}'. " + (
            f"Did you mean '{close[0]}'?" if close else "See docs/configuration.md."
        )
    if fault["type"] == "missing":
        return f"'{key}' is missing. Add it."
    message = fault["msg"].removeprefix("Value error, ")
    got = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r})"
    return f"{key}: {message}{got}." if key else f"{message}."


def _known_keys(schema: type[BaseModel]) -> set[str]:
    return set(schema.model_fields).union(*map(_known_keys, schema.__subclasses__()))


def load_sweep(config: Config, overrides: Iterable[Override]) -> Sweep:
    sweep = load(Sweep, config, overrides)
    for key, axis in sweep.space.items():
        for value in axis.values:
            with_changes(sweep, {key: value})
    return sweep
