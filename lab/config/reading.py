"""From a YAML file, a shipped file's name or a mapping, plus overrides, to checked settings."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from lab.files import PathLike
from lab.objects import fetch, located
from models.errors import InputError
from strategies.section import Section

SHIPPED = Path(__file__).parents[2] / "tune_spaces"
MAX_BYTES = 1 << 20
MAX_VALUES = 100_000

Config = PathLike | Mapping[str, Any]
Override = str | Mapping[str, Any] | Iterable[str]
Raw = dict[str, Any]
Settings = TypeVar("Settings", bound=BaseModel)


def gather(
    config: Config,
    overrides: Iterable[Override],
    shipped: Path,
    anchor: Callable[[Raw, Path], object],
    override: Callable[[Raw, str, Any], None] | None = None,
) -> tuple[Raw, str]:
    """The settings as given, and what to call them in a message.

    `anchor` makes their paths absolute: those in a file from its folder, others from the working
    one.
    """
    if isinstance(config, Mapping):
        place, raw = "config", _plain(config)
    else:
        path = _locate(config, shipped)
        place, raw = str(config), _read(path)
        anchor(raw, path.parent)
    for key, value in _pairs(overrides):
        (override or assign)(raw, key, _plain(value))
    anchor(raw, Path.cwd())
    return raw, place


def anchored(value: Any, folder: Path, names: Iterable[str] = ()) -> Any:
    """A path or a list of them, from `folder`. `names` are not paths."""
    if isinstance(value, list):
        return [anchored(item, folder, names) for item in value]
    if not isinstance(value, str) or value in names:
        return value
    return os.path.normpath(folder / located(value))


def _locate(config: PathLike, shipped: Path) -> Path:
    path = fetch(located(config))
    by_name = shipped / f"{path.name.removesuffix('.yaml')}.yaml"
    if path.is_file():
        return path.absolute()
    if path.parent.name in ("", shipped.name) and by_name.is_file():
        return by_name
    names = ", ".join(sorted(path.stem for path in shipped.glob("*.yaml")))
    raise InputError(f"{config}: no such file, and not a shipped study ({names}).")


def parse_yaml(text: str | bytes, place: str) -> Any:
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
    raw = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(raw, dict):
        raise InputError(f"{path} holds no settings. Write them as `key: value` lines.")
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
        if hasattr(item, "blueprint"):  # a loaded model; other configs are read without torch
            from lab.model_files.native import temporary_copy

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
                parse_yaml(text, override)
                if text[:1] in "[{'\"" or not set(text) & set("/*#:")
                else text
            )
            yield key.strip(), parsed
        else:
            raise InputError(
                f"'{override}' is not an override. Write key=value, such as train.steps=500."
            )


def assign(raw: Raw, key: str, value: Any) -> None:
    """Under a dotted key. A number in it is a place in a list, from 0."""
    section: Any = raw
    parts = key.split(".")
    for depth, part in enumerate(parts):
        place: Any = part
        if isinstance(section, list) and part.isdecimal() and int(part) < len(section):
            place = int(part)
        elif not isinstance(section, dict):
            raise InputError(
                f"Cannot set {key}: '{parts[depth - 1]}' has no '{part}'. Set it as a whole."
            )
        if depth == len(parts) - 1:
            section[place] = value
        elif isinstance(section, dict) and section.get(place) is None:
            section[place] = {}
        section = section[place]


def validate(schema: type[Settings], raw: dict[str, Any], place: str) -> Settings:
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
