"""How Ray Train's ranks find each other. Import it only inside a Ray session."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch.config import TorchConfig, _setup_torch_process_group, _TorchBackend


def _use_rays_interface() -> str:
    """gloo would go by the host's name, which Debian maps to loopback. Returns the node's id."""
    import psutil  # Ray brings it

    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    return str(ray.get_runtime_context().get_node_id())


def _meeting_file() -> str:
    return Path(
        ray._private.worker.global_worker.node.get_session_dir_path(), uuid.uuid4().hex
    ).as_uri()


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if len(set(worker_group.execute(_use_rays_interface))) > 1:
            return super().on_start(worker_group, backend_config)
        # On one node they meet at a file: torch's port would be open on all interfaces.
        size, file = len(worker_group), worker_group.execute_single(0, _meeting_file)
        joining = [
            worker_group.execute_single_async(
                rank,
                _setup_torch_process_group,
                backend_config.backend,
                rank,
                size,
                file,
                backend_config.timeout_s,
            )
            for rank in range(size)
        ]
        ray.get(joining)
        return None


@dataclass
class Rendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend
