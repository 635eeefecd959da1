"""What a cluster can run, now or once its autoscaler has added nodes. Use it in a `ray_session`."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import inf
from typing import Any, NamedTuple

from models.errors import InputError

log = logging.getLogger(__name__)
ANSWER_SECONDS = 60.0  # for the autoscaler, which looks at requests every five
WATCH_SECONDS = 2.0


class Needs(NamedTuple):
    """Of one run. Each of its workers must fit on a node."""

    workers: int = 1
    cores: int = 1
    gpus: float = 0.0

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cores, **({"GPU": self.gpus} if self.gpus else {})}

    def __str__(self) -> str:
        each = _amounts(self.bundle)
        return each if self.workers == 1 else f"{self.workers} workers, each with {each}"


def _counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'s' * (number > 1 or not number)}"


def _amounts(resources: Mapping[str, float]) -> str:
    cores, gpus = (resources.get(name, 0) for name in ("CPU", "GPU"))
    return _counted(cores, "core") + (f" and {_counted(gpus, 'GPU')}" if gpus else "")


def live_nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def slots(needs: Needs) -> int:
    """How many such runs the nodes that are there have room for."""

    def workers(node: Mapping[str, float]) -> int:
        # A share of a GPU cannot be pieced together from two cards.
        by_gpus = int(node.get("GPU", 0)) * int(1 / needs.gpus + 1e-9) if needs.gpus else inf
        return int(min(node.get("CPU", 0) // needs.cores, by_gpus))

    return sum(workers(node["Resources"]) for node in live_nodes()) // needs.workers


class Room:
    """How many runs to ask for at once, as nodes come and go."""

    def __init__(self, needs: Needs) -> None:
        self._needs, self._count, self._stale = needs, 0, -inf

    def __call__(self) -> int:
        if time.monotonic() > self._stale:
            # An autoscaler adds nodes only for requests that wait.
            self._count = max(slots(self._needs) * (2 if _can_grow() else 1), 1)
            self._stale = time.monotonic() + WATCH_SECONDS
        return self._count


def _can_grow() -> bool:
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    return bool(is_autoscaler_v2())


def settled(what: str, workers: int, cores: int, gpus: float | None, mend: str) -> Needs:
    """Without `gpus`, a worker gets one if the cluster has any, or can add some."""
    if gpus is None:
        gpus = float(_is_possible(Needs(gpus=1.0)))
    if not _is_possible(needs := Needs(workers, cores, gpus)):
        kinds = Counter(_amounts(node["Resources"]) for node in live_nodes())
        have = ", ".join(f"{_counted(count, 'node')} with {kind}" for kind, count in kinds.items())
        growth = ", and its autoscaler cannot add enough" if _can_grow() else ""
        raise InputError(f"{what} needs {needs}, but Ray has {have}{growth}. Lower {mend}.")
    if not slots(needs):
        log.info("%s needs %s. Waiting for the autoscaler to add nodes.", what, needs)
    return needs


def _is_possible(needs: Needs) -> bool:
    """Only the autoscaler knows which nodes it may add, so it is asked for the real thing."""
    import ray
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    if slots(needs) or not _can_grow():
        return bool(slots(needs))
    group, seen_in = ray.util.placement_group([needs.bundle] * needs.workers), None
    deadline, control = time.monotonic() + ANSWER_SECONDS, ray._private.worker.global_worker
    try:
        while not slots(needs) and time.monotonic() < deadline:
            time.sleep(0.5)
            reply = GetClusterStatusReply.FromString(control.gcs_client.get_cluster_status())
            state, answer = reply.cluster_resource_state, reply.autoscaling_state
            if any(
                group.id.hex() in own.details for own in answer.infeasible_gang_resource_requests
            ):
                return False
            if any(group.id.hex() in own.details for own in state.pending_gang_resource_requests):
                seen_in = seen_in or state.cluster_resource_state_version
            if seen_in and answer.last_seen_cluster_resource_state_version > seen_in:
                break
        return True
    finally:
        ray.util.remove_placement_group(group)


@contextmanager
def watching(needs: Needs) -> Iterator[None]:
    """Says when a node is lost, as Ray moves its work in silence, and may have to wait."""
    import ray

    def lost() -> dict[str, str]:
        return {
            node["NodeID"]: node["NodeManagerAddress"]
            for node in ray.nodes()
            if not node["Alive"] and "idle" not in node["DeathReasonMessage"].lower()
        }

    def watch(known: dict[str, str]) -> None:
        while not ended.wait(WATCH_SECONDS):
            for name, address in lost().items():
                if name not in known:
                    known[name] = address
                    sequel = "on the others" if slots(needs) else f"when there is room for {needs}"
                    log.warning("Node %s was lost. Its work goes on %s.", address, sequel)

    ended = threading.Event()
    (watcher := threading.Thread(target=watch, args=[lost()], daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
