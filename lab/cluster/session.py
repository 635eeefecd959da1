"""A Ray to work with: the one that is already there, or a private one that contacts nothing."""

import contextlib
import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from models.errors import InputError

QUIET_AND_LOCAL = {
    # `ray start` would post a report even with the statistics off.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Stay on loopback. Otherwise Ray finds its address by aiming a socket at a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # At Ray's default of 15, trials get a thirtieth of a core beside any other busy program.
    "RAY_worker_niceness": "0",
}
# Tasks that were queued on a node that vanishes wait for this ping, by default for seven minutes.
# Ray's servers refuse pings that come more often, unless they were started with the same setting.
ALERT = {
    "RAY_grpc_client_keepalive_time_ms": "60000",
    "RAY_grpc_client_keepalive_timeout_ms": "30000",
}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


# Ray reads the token once per process.
_TOKEN = secrets.token_hex(32)
_private: list[Path] = []  # the folder of a Ray that this process has started


def joins_cluster() -> bool:
    """Whether the program has started a Ray, or RAY_ADDRESS names one, as it does in a job.

    An http address is for `ray job submit`, and says nothing of where this process should run.
    """
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return not _private
    address = os.environ.get("RAY_ADDRESS") or "local"
    return address != "local" and not address.startswith("http")


def on_node(node_id: str) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def dashboard_url() -> str | None:
    worker = (ray := sys.modules.get("ray")) and ray._private.worker.global_worker
    address = worker and worker.node and worker.node.webui_url
    return f"http://{address}" if address else None


def dashboard_hint() -> str | None:
    url = dashboard_url()
    return f"{url}, with the token in {_private[0] / 'token'}" if url and _private else url


@contextlib.contextmanager
def ray_session(cores: int | None = None, dashboard: bool = False) -> Iterator[None]:
    """Joins the cluster, or starts a private Ray.

    That has `cores`, by default all that this process may use.
    """
    joins = joins_cluster()
    with environment(
        {k: os.environ.get(k, v) for k, v in ALERT.items()} if joins else QUIET_AND_LOCAL
    ):
        import ray

        if ray.is_initialized():
            yield
            return
        with contextlib.ExitStack() as stack:
            if joins:
                _join()
            else:
                stack.enter_context(
                    environment({"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN)})
                )
                # Not under TMPDIR: Ray's socket paths must stay below 108 bytes.
                scratch = tempfile.TemporaryDirectory(
                    prefix="lab-", dir="/tmp", ignore_cleanup_errors=True
                )
                _private.append(Path(stack.enter_context(scratch)))
                stack.callback(_private.clear)
                _start_private(_private[0], cores, dashboard)
            stack.callback(ray.shutdown)
            yield


def _join() -> None:
    import ray

    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot join the Ray at {os.environ['RAY_ADDRESS']}: {reason}") from None


def _start_private(scratch: Path, cores: int | None, dashboard: bool) -> None:
    import ray
    from ray._private import ray_constants, utils

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before the switch was set
    # With this file in HOME, Ray does not ask the clouds' metadata addresses where it runs.
    home, real_home = scratch / "home", str(Path.home())
    home.mkdir()
    (scratch / "token").write_text(os.environ["RAY_AUTH_TOKEN"])  # only we can enter the folder
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Workers import from the folder that Ray starts in, where a user's `models/` would replace
    # ours.
    with environment({"HOME": str(home)}), contextlib.chdir(home):
        ray.init(
            address="local",
            num_cpus=min(
                cores or usable_cores(), int(utils.get_num_cpus(override_docker_cpu_warning=True))
            ),
            include_dashboard=dashboard,
            log_to_driver=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": {"HOME": real_home}},
            _temp_dir=str(scratch),
        )
