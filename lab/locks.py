"""Locks that hold between nodes, and that a killed holder does not keep."""

import contextlib
import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from lab.objects import is_mirrored, listing, mirror_of, remote, withdraw

log = logging.getLogger(__name__)
LEASE_SECONDS, RENEWALS = 30.0, 6


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """`path`, or a folder above it, must have a name that starts with a dot.

    Without `wait`, raises `Timeout` if a live process holds it.
    """
    with FileLock(path, blocking=wait), contextlib.ExitStack() as stack:
        if is_mirrored(path):
            stack.enter_context(_leased(path, wait))
        yield


@contextlib.contextmanager
def _leased(path: Path, wait: bool) -> Iterator[None]:
    """Each node writes its claim, and then looks for others. Of two, at least one sees the other.

    Ages are by the object store's clock.
    """
    claim = path.with_name(f"{path.name}.claims") / _node_name(mirror_of(path))
    system, name = remote(claim)
    first: dict[Path, float] = {}

    def renew() -> None:
        system.open_output_stream(name).close()

    def rivals() -> dict[Path, float]:
        renew()
        times = {own: entry.mtime_ns / 1e9 for own, entry in listing(claim.parent).items()}
        now = times.pop(claim)
        return {own: then for own, then in times.items() if now - then < LEASE_SECONDS}

    while others := rivals():
        withdraw(claim)
        if not wait and any(first.get(own, then) != then for own, then in others.items()):
            raise Timeout(str(path))
        if not wait and not first:
            log.info("Waiting up to %g s to see if an earlier command still runs.", LEASE_SECONDS)
        first = others | first
        time.sleep(random.uniform(0.5, 1.5) * LEASE_SECONDS / 30)

    def keep() -> None:
        while not released.wait(LEASE_SECONDS / RENEWALS):
            with contextlib.suppress(OSError):  # the next try may get through
                renew()

    released, keeper = threading.Event(), threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        released.set()
        keeper.join()
        withdraw(claim)


def _node_name(mirror: Path) -> str:
    """Processes that share a mirror share its file locks, and so can share a claim."""
    file = mirror / ".node"
    with FileLock(mirror / ".node.lock"):
        if not (file.exists() and file.read_text()):
            file.write_text(uuid.uuid4().hex)
        return file.read_text()
