"""A real Ray cluster on one machine. Each node has its own network, processes and home.

The nodes' network has no route to anything else, not even to the machine that hosts them.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.samples import ROOT

BIN = Path(sys.executable).parent
HEAD = "10.77.0.1"
DASHBOARD = "http://127.0.0.1:8265"
S3 = f"http://{HEAD}:9000"


def can_make_nodes():
    trial = ["unshare", "--net", "--mount", "--pid", "--fork", "ip", "link", "add", "type", "veth"]
    return not subprocess.run(trial, check=False, capture_output=True).returncode


def until(condition, seconds=300, job=None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert job is None or job.poll() is None, job.stdout.read()
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return result


class Node:
    def __init__(self, private, environment):
        self.environment = environment
        script = 'mount -t tmpfs none "$0" && ip link set lo up && echo up; sleep infinity & wait'
        spaces = "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"
        self.holder = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "unshare", *spaces, "bash", "-c", script, private],
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"up\n"
        children = Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children")
        self.pid = children.read_text().strip()
        # With this file in HOME, Ray does not ask the clouds' metadata addresses where it runs.
        self.run("sh", "-c", "mkdir ~ && echo {} > ~/ray_bootstrap_config.yaml")

    def start(self, *command, cwd="/", env=(), **streams):
        entering = "nsenter", "--target", self.pid, "--net", "--mount", "--pid", f"--wdns={cwd}"
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **streams}
        words = list(map(str, (*entering, *command)))
        return subprocess.Popen(words, env=self.environment | dict(env), text=True, **streams)

    def run(self, *command, **options):
        with tempfile.TemporaryFile("w+") as output:  # daemons would keep a pipe open
            status = self.start(*command, stdout=output, **options).wait(600)
            output.seek(0)
            text = output.read()
        assert status == 0, text
        return text

    def python(self, code):
        """The value that it leaves in `answer`."""
        script = f"import json\n{code}\nprint(json.dumps(answer))"
        return json.loads(self.run("python", "-c", script).splitlines()[-1])

    def processes(self, title):
        """Ids within the node, which holds nothing but what we started."""
        lines = self.run("ps", "-eo", "pid,args").splitlines()
        return [line.split()[0] for line in lines if title in line]

    def kill(self):
        """As a power cut: its peers get no goodbye."""
        if self.holder.poll() is None:
            with contextlib.suppress(AssertionError):
                self.run("ip", "link", "set", "eth0", "down")
            self.holder.kill()
            self.holder.communicate()


class Cluster:
    """`private` is a folder that every node has, each with its own content."""

    def __init__(self, stack, head=("--num-cpus=1",), settings=()):
        self.stack, self.workers = stack, []
        self.private = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", prefix="")))
        self.environment = {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "HOME": str(self.private / "home"),
            "PYTHONPATH": str(ROOT),  # for the stand-in oracles
            "LANG": "C.UTF-8",
            "RAY_TMPDIR": str(self.private),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RES_OPTIONS": "attempts:0",
            "RAY_worker_niceness": "0",
            "RAY_health_check_period_ms": "1000",  # a lost node is known in 15 s, and not in 65
            "RAY_health_check_timeout_ms": "4000",
            "RAY_health_check_failure_threshold": "3",
            "RAY_grpc_client_keepalive_time_ms": "10000",
            "RAY_grpc_client_keepalive_timeout_ms": "10000",
            "AWS_ENDPOINT_URL": S3,
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
            "AWS_DEFAULT_REGION": "us-east-1",
            **dict(settings),
        }
        self.head = self._node()
        self.head.run(
            "sh",
            "-ec",
            "ip link add eth0 address 02:00:00:00:00:01 type bridge;"
            f" ip addr add {HEAD}/24 dev eth0; ip link set eth0 up",
        )
        if head:
            self.start_ray(self.head, HEAD, "--head", *head)

    def _node(self):
        node = Node(self.private, self.environment)
        self.stack.callback(node.kill)
        return node

    def start_ray(self, node, address, *options, env=()):
        memory = "--object-store-memory=200000000", "--memory=4000000000"
        node.run("ray", "start", f"--node-ip-address={address}", *memory, *options, env=env)

    def add_worker(self, *options):
        node, number = self._node(), len(self.workers) + 2
        self.workers.append(node)
        link, node.address = f"node{number}", f"10.77.0.{number}"
        pair = "ip", "link", "add", link, "netns", self.head.pid, "type", "veth", "peer", "eth0"
        subprocess.run([*pair, "netns", node.pid], check=True)
        self.head.run("ip", "link", "set", link, "master", "eth0", "up")
        node.run("sh", "-ec", f"ip addr add {node.address}/24 dev eth0; ip link set eth0 up")
        self.start_ray(node, node.address, f"--address={HEAD}:6379", "--num-cpus=1", *options)
        return node

    def serve_s3(self, log):
        """With a bucket called `lab`. Each request is a line in `log`."""
        output = self.stack.enter_context(log.open("w"))
        self.head.start("moto_server", "-H", HEAD, "-p", "9000", stdout=output)
        until(lambda: "Running on" in log.read_text())
        self.head.python("import boto3; boto3.client('s3').create_bucket(Bucket='lab'); answer = 0")

    def submit(self, *command, options=(), cwd="/"):
        words = (
            "ray",
            "job",
            "submit",
            "--log-color=false",
            "--address",
            DASHBOARD,
            *options,
            "--",
            *command,
        )
        return self.head.start(*words, cwd=cwd)

    def actors(self, kind):
        return self.head.python(
            "from ray.util.state import list_actors\n"
            f"found = list_actors('{DASHBOARD}', detail=True, limit=10000)\n"
            f"answer = [[a.repr_name, a.node_id] for a in found if '{kind}' in a.class_name]"
        )

    def free_cores(self):
        return self.head.python(
            f"import ray; ray.init('{HEAD}:6379'); answer = ray.available_resources().get('CPU', 0)"
        )


def autoscaling(stack, folder, resources, most):
    """A head without cores. Ray's own stand-in for a cloud starts the nodes, as its processes."""
    head_id, kind = "f" * 51 + "00000", {"node_config": {}, "min_workers": 0}
    provider = {  # by its module, as Ray's wheel lacks the defaults that go with its name
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": f"{HEAD}:6379",
        "head_node_id": head_id,
    }
    switches = "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"
    stages = "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"
    cloud = {
        "cluster_name": "test",
        "max_workers": most,
        "provider": provider | dict.fromkeys((*switches, "launch_multiple"), True),
        "available_node_types": {
            "ray.head.default": kind | {"resources": {"CPU": 0}, "max_workers": 0},
            "worker": kind | {"resources": resources, "max_workers": most},
        },
        "head_node_type": "ray.head.default",
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        **{f"{stage}_commands": [] for stage in stages},
    }
    (folder / "cloud.yaml").write_text(json.dumps(cloud))
    settings = dict.fromkeys(("RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2"), "1")
    cluster = Cluster(stack, head=None, settings=settings)
    names = dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), head_id)
    options = "--head", "--num-cpus=0", f"--autoscaling-config={folder / 'cloud.yaml'}"
    cluster.start_ray(cluster.head, HEAD, *options, env=names)
    return cluster


def ended(job, status=0):
    """Its log."""
    log = job.communicate(timeout=900)[0]
    assert job.returncode == status, log
    assert "Traceback" not in log, log
    return log
