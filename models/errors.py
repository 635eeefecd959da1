"""The error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the place and the mend."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Names the place in the message of an error that is raised without one, or a full stop."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}.") from None
