"""Jobs on a real Ray cluster of two nodes, with one core each. `make test-cluster` runs these."""

import json
import re
import time
from collections import Counter
from contextlib import ExitStack

import polars as pl
import pytest

import lab
from lab.data.store import Store
from tests.nodes import HEAD, Cluster, autoscaling, can_make_nodes, ended, until
from tests.samples import ROOT, TINY
from tests.test_campaign import QUICK

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


@pytest.fixture(scope="module", autouse=True)
def rights():
    if not can_make_nodes():
        pytest.skip("needs the right to make namespaces")


@pytest.fixture(scope="module")
def s3_log(tmp_path_factory):
    return tmp_path_factory.mktemp("s3") / "requests"


@pytest.fixture(scope="module")
def cluster(s3_log):
    with ExitStack() as stack:
        cluster = Cluster(stack)
        cluster.add_worker()
        cluster.serve_s3(s3_log)
        yield cluster


def written(folder, config):
    (folder / "config.yaml").write_text(json.dumps(config))
    return folder / "config.yaml"


def weights(path):
    return [weight.tolist() for weight in lab.load_model(path).parameters()]


def table_at(cluster, url):
    return pl.DataFrame(
        cluster.head.python(f"import lab; answer = lab.Results.open('{url}').table.to_dicts()")
    )


def slow_labels(tmp_path, **parameters):
    return {
        "name": "tests.oracles:Burning",
        "parameters": {"log": str(tmp_path / "calls"), **parameters},
    }


def calls(tmp_path):
    return Counter((tmp_path / "calls").read_text().split()[1::2])


def test_a_sweep_with_ranks_on_both_nodes_gets_the_weights_of_one_worker(cluster, recipe, tmp_path):
    recipe |= {"train": {"steps": 30, "batch_size": 48}, "resources": {"cores": 1}}
    written(tmp_path, recipe | {"space": {"compose.n_slabs": [2, 5]}})
    command = "lab", "sweep", "config.yaml", "resources.workers=2", "--out", tmp_path / "out"
    log = ended(cluster.submit(*command, options=["--working-dir", "."], cwd=tmp_path))
    assert "[2/2] n_slabs 5, seed 0: val force MAE" in log and "Pareto front" in log
    assert all(name in log for name in ("tensorboard --logdir", "optuna-dashboard", ":8265"))
    assert len(log.splitlines()) < 60

    ranks = Counter(node for _, node in cluster.actors("RayTrainWorker"))
    assert list(ranks.values()) == [2, 2]
    assert {name for name, _ in cluster.actors("Trial")} == {f"n_slabs {n}, seed 0" for n in (2, 5)}
    alone = lab.train(recipe, "compose.n_slabs=5", out=tmp_path / "alone")
    assert weights(lab.Results.open(tmp_path / "out").table["path"][1]) == weights(alone)


def test_a_campaign_on_an_object_store(cluster, tmp_path):
    samplers = [{"md": {"temperature": 600, "steps": 12, "every": 2, "bias": 0.05}}, "rattle"]
    config = {**QUICK, "samplers": samplers, "oracle": slow_labels(tmp_path), "potential": "emt"}
    config |= {"resources": {"cores": 1}}
    command = "lab", "campaign", written(tmp_path, config), "--out", "s3://lab/campaign"
    log = ended(cluster.submit(*command, "resources.workers=2"))
    assert "Open s3://lab/campaign/report.html" in log and "mlip-lab-objects" not in log

    # The other node has seen none of the driver's files.
    worker = cluster.workers[-1]
    assert json.loads(worker.run("lab", "info", "s3://lab/campaign/store", "--json"))["frames"] == 8
    worker.run("lab", "eval", "s3://lab/campaign", "s3://lab/campaign/yardstick")
    table = table_at(cluster, "s3://lab/campaign")
    assert set(calls(tmp_path).values()) == {1}
    assert table["sampling_core_hours"][1] > 0 and table["selection_core_hours"][1] > 0
    alone = lab.campaign(config, out=tmp_path / "alone").table
    assert list(table["val_force_mae"]) == pytest.approx(list(alone["val_force_mae"]))


def test_data_in_an_object_store_is_fetched_once_per_node(cluster, recipe, s3_log, tmp_path):
    cluster.head.run("lab", "import", recipe["data"]["train"], "--to", "s3://lab/slabs.lab")
    time.sleep(10)  # until its time can be trusted
    for node in (cluster.head, cluster.workers[-1]):
        node.run("sh", "-c", "rm -rf ~/.cache/mlip-lab-objects")
    recipe["data"]["train"] = "s3://lab/slabs.lab"
    config = written(tmp_path, recipe | {"space": {"compose.n_slabs": [1, 2, 3]}})
    for seeds in ("[0]", "[0,1]"):
        ended(cluster.submit("lab", "sweep", config, f"seeds={seeds}", "--out", "s3://lab/sweep"))
    assert list(table_at(cluster, "s3://lab/sweep")["status"]) == ["ok"] * 6
    readers = re.findall(r"^(\S+) .*GET /lab/slabs.lab/\w+\.lmdb", s3_log.read_text(), re.MULTILINE)
    assert Counter(readers) == {HEAD: 1, cluster.workers[-1].address: 1}
    names = {name for name, _ in cluster.actors("Trial")}
    assert {"n_slabs 1, seed 0", "n_slabs 3, seed 1"} <= names


def test_swept_campaigns_pay_once_for_a_label_that_both_nodes_want(cluster, tmp_path):
    space = {"select.method": ["lcmd", "random"]}
    config = {**QUICK, "oracle": slow_labels(tmp_path, cpu=0.3), "potential": "emt", "space": space}
    ended(cluster.submit("lab", "campaign", written(tmp_path, config), "--out", "s3://lab/swept"))
    assert list(table_at(cluster, "s3://lab/swept")["n_train_frames"]) == [4, 8] * 2
    assert set(calls(tmp_path).values()) == {1} and len(calls(tmp_path)) <= 16


def test_what_cannot_work_fails_the_job_before_any_training(cluster, recipe, tmp_path):
    config, out = written(tmp_path, recipe), tmp_path / "out"
    hidden = cluster.private / "slabs.lab"
    cluster.head.run("lab", "import", recipe["data"]["train"], "--to", hidden)
    worker = cluster.workers[-1].address
    for words, message in (
        (
            ["resources.workers=3", "--out", out],
            "A run needs 3 workers, each with 1 core, but Ray has 2 nodes with 1 core.",
        ),
        (["resources.gpus=0.5", "--out", out], "A run needs 1 core and 0.5 GPU, but"),
        (["--out", cluster.private / "out"], f"Node {worker} cannot use {cluster.private}/out"),
        ([f"data.train={hidden}", "--out", out], f"Node {worker} cannot use {hidden}"),
        (["--out", "study"], "study is in the job's copy of its working folder"),
    ):
        job = cluster.submit(
            "lab", "sweep", config, *words, options=["--working-dir", "."], cwd=tmp_path
        )
        assert f"lab: {message}" in ended(job, status=1)
    assert not (out / "trials").exists()


def long_sweep(recipe, tmp_path):
    train = {"steps": 200, "batch_size": 24}
    config = recipe | {"model": TINY, "train": train, "seeds": [0, 1], "resources": {"workers": 2}}
    return "lab", "sweep", written(tmp_path, config), "--out", tmp_path / "out"


def is_training(out, trials):
    return len(list(out.glob("tensorboard/*"))) >= trials


def assert_complete(out):
    table = lab.Results.open(out).table
    assert table.select("seed", "status").rows() == [(0, "ok"), (1, "ok")]
    for path in table["path"]:
        with open(f"{path}/trial.json") as file:  # noqa: PTH123
            assert [c["step"] for c in json.load(file)["history"]] == list(range(20, 201, 20))


def test_a_sweep_outlives_a_worker_then_a_node(cluster, recipe, tmp_path):
    job, out, worker = (
        cluster.submit(*long_sweep(recipe, tmp_path)),
        tmp_path / "out",
        cluster.workers[-1],
    )
    until(lambda: is_training(out, 1), job=job)
    (rank,) = worker.processes("ray::RayTrainWorker")
    worker.run("kill", "-9", rank)
    assert not list(out.glob("trials/*/trial.json"))
    until(lambda: is_training(out, 2), job=job)
    worker.kill()
    assert len(list(out.glob("trials/*/trial.json"))) == 1
    cluster.add_worker()
    assert f"Node {worker.address} was lost" in ended(job)
    assert_complete(out)


def test_a_sweep_outlives_its_driver(cluster, recipe, tmp_path):
    job, out = cluster.submit(*(command := long_sweep(recipe, tmp_path))), tmp_path / "out"
    until(lambda: is_training(out, 2), job=job)
    (first,) = out.glob("trials/*/trial.json")
    finished = first.stat().st_mtime_ns
    cluster.head.run("kill", "-9", *cluster.head.processes("bin/lab sweep"))
    ended(job, status=1)
    until(lambda: cluster.free_cores() == 2, 60)
    assert "1 of 2 trials have finished before" in ended(cluster.submit(*command))
    assert first.stat().st_mtime_ns == finished
    assert_complete(out)


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_a_campaign_loses_no_label_to_a_worker_a_node_or_its_driver(place, cluster, tmp_path):
    config = {**QUICK, "oracle": slow_labels(tmp_path, cpu=0.5), "potential": "emt"}
    config |= {"select": {"per_round": 16, "quorum": 1}}
    out = tmp_path / "out" if place == "folder" else "s3://lab/killed"
    job = cluster.submit(*(command := ("lab", "campaign", written(tmp_path, config), "--out", out)))
    worker = cluster.workers[-1]

    def after(count):
        until(lambda: (tmp_path / "calls").exists() and len(calls(tmp_path)) >= count, job=job)

    after(7)
    worker.run("kill", "-9", *until(lambda: worker.processes("ray::label by")))
    after(15)
    worker.kill()
    cluster.add_worker()
    after(27)
    cluster.head.run("kill", "-9", *cluster.head.processes("bin/lab campaign"))
    ended(job, status=1)
    ended(cluster.submit(*command))

    table = table_at(cluster, out)
    assert table.select("round", "n_train_frames").rows() == [(0, 16), (1, 32)]
    # Only what was being calculated is paid twice: one label for each of the first two kills.
    assert len(calls(tmp_path)) == 36 and calls(tmp_path).total() <= 36 + 1 + 1 + 2
    if place == "folder":
        assert len({frame.info["label_key"] for frame in Store(out / "store")}) == 32


def test_a_trial_that_is_stopped_early_frees_its_cores(cluster, recipe, tmp_path):
    space = {"compose.k_frames": [5, 6], "train.learning_rate": [0.04, 1e-7]}
    config = recipe | {"space": space, "search": {"stop_early": True}, "resources": {"workers": 2}}
    words = written(tmp_path, config), "train.steps=100", "--out", tmp_path / "out"
    ended(cluster.submit("lab", "sweep", *words))
    # Each trial needs both cores, so the third could run only if the second had let go.
    assert list(lab.Results.open(tmp_path / "out").table["status"]) == ["ok", "stopped"] * 2
    until(lambda: cluster.free_cores() == 2, 30)


def test_a_request_waits_for_the_autoscaler_unless_it_can_never_be_met(recipe, tmp_path):
    with ExitStack() as stack:
        cluster = autoscaling(stack, tmp_path, {"CPU": 1}, most=2)
        command = "lab", "train", written(tmp_path, recipe), "--out", tmp_path / "out"
        log = ended(cluster.submit(*command, "resources.workers=3"), status=1)
        assert "needs 3 workers, each with 1 core" in log and "cannot add enough" in log
        log = ended(cluster.submit(*command, "resources.workers=2"))
        assert "Waiting for the autoscaler" in log and "Step 10 of 10" in log


def test_the_slurm_script_runs_its_command_on_a_ray_and_keeps_the_status(recipe, tmp_path):
    """On one node, with the variables that Slurm would set."""
    job = {"JOB_ID": "7", "JOB_NUM_NODES": "1", "CPUS_PER_TASK": "1"}
    settings = {f"SLURM_{name}": value for name, value in job.items()} | {"SLURMD_NODENAME": HEAD}
    with ExitStack() as stack:
        head = Cluster(stack, head=None, settings=settings).head
        command = "lab", "train", written(tmp_path, recipe), "resources.workers=2", "--out", "out"
        with (tmp_path / "log").open("w") as log:
            script = head.start(ROOT / "deploy" / "slurm.sh", *command, cwd=tmp_path, stdout=log)
        assert script.wait(300) == 2
    assert "but Ray has 1 node with 1 core" in (tmp_path / "log").read_text()
    assert not list(tmp_path.glob("ray-token-*"))
