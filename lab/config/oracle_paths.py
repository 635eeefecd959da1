"""Makes the paths in an oracle's settings absolute."""

from pathlib import Path
from typing import Any

from lab.config.reading import anchored
from lab.model_files.foundation import FOUNDATION_MODELS
from lab.objects import is_url


def anchor_oracle(given: Any, folder: Path) -> Any:
    """Settings are changed in place. Text is a path only if it looks like one, or exists."""
    if isinstance(given, dict):
        for key in {"model", "data"} & set(given):
            given[key] = anchored(given[key], folder, FOUNDATION_MODELS)
        if ":" in str(given.get("name")):
            given["name"] = anchor_oracle(given["name"], folder)
        anchor_oracle(given.get("oracle"), folder)
    if not isinstance(given, str) or given.startswith("{"):
        return given
    if is_url(given):
        return anchored(given, folder)
    source, _, attribute = given.rpartition(":")
    if not source:
        return (
            anchored(given, folder) if "/" in given or _is_model_or_yaml(folder / given) else given
        )
    script = f"{source.removesuffix('.py')}.py"
    is_beside = (
        folder != Path.cwd() and (folder / script).is_file()
    )  # a module next to the YAML file
    return f"{anchored(script, folder)}:{attribute}" if source == script or is_beside else given


def _is_model_or_yaml(path: Path) -> bool:
    """A folder of results may well be called xtb."""
    return path.is_file() or (path / "model").is_dir() or any(path.glob("*.safetensors"))
