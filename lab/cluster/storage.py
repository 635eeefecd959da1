"""Makes sure that a node sees the command's files, or it would write results where none looks."""

import glob
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lab.cluster.capacity import live_nodes
from lab.cluster.session import on_node
from lab.files import atomic, remove
from lab.objects import fetch, is_mirrored, listing
from models.errors import InputError

PROBE = ".probe-"


class Storage(NamedTuple):
    probe: Path  # in the output folder, and new, so that a like-named folder does not pass
    inputs: frozenset[Path]


@cache
def require_storage(storage: Storage | None) -> None:
    """On this node. One that joins later is checked when it gets its first work."""
    import ray

    if storage is None:
        return
    path = storage.probe.parent
    try:
        if not fetch(storage.probe).exists():
            raise FileNotFoundError("it sees another folder, or none")
        with atomic(own := path / f"{PROBE}{uuid.uuid4().hex}") as partial:
            partial.touch()
        remove(own)
        for path in sorted(storage.inputs):
            if not (listing(path) if is_mirrored(path) else path.exists()):
                raise FileNotFoundError("it is not there")
    except OSError as error:
        raise InputError(
            f"Node {ray.util.get_node_ip_address()} cannot use {path}: {error}. Give a path that"
            " all nodes share, or an s3:// or gs:// URL that they have the rights to."
        ) from None


@contextmanager
def shared_storage(out: Path, inputs: Iterable[Path] = ()) -> Iterator[Storage]:
    """Checked on every node that can take work. The caller must be the writer of `out`."""
    import ray

    for stale in list(out.glob(f"{PROBE}*")):
        remove(stale)
    storage = Storage(out / f"{PROBE}{uuid.uuid4().hex}", frozenset(inputs))
    with atomic(storage.probe) as partial:
        partial.touch()
    try:
        own, check = ray.get_runtime_context().get_node_id(), ray.remote(num_cpus=0)(_check)
        checks = [
            (node, check.options(scheduling_strategy=on_node(node["NodeID"])).remote(storage))
            for node in live_nodes()
            if node["NodeID"] != own and node["Resources"].get("CPU")
        ]
        for node, task in checks:
            try:
                ray.get(task)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, InputError):
                    raise error.cause from None
                raise InputError(
                    f"Node {node['NodeManagerAddress']} cannot run mlip-lab"
                    f" ({str(error.cause).strip().splitlines()[-1]}). Install it on every node."
                ) from None
            except ray.exceptions.RayError:  # the node has gone since
                continue
        yield storage
    finally:
        remove(storage.probe)


def _check(storage: Storage) -> None:
    require_storage(storage)


def paths_in(settings: object) -> Iterator[Path]:
    """Of files that are there. A config's paths are absolute once it is read."""
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from paths_in(value)
    elif isinstance(settings, str) and settings.startswith("/"):
        yield from map(Path, glob.glob(re.sub(r"(?<=\.py):\w+$", "", settings), recursive=True))
