"""Libraries that only some users install."""

from importlib.util import find_spec

from models.errors import InputError


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs {module}, which is not installed. In mlip-lab's folder, run: pip"
            f" install '.[{extra}]'"
        )
