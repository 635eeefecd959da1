"""Times as people read them."""

from datetime import timedelta


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
