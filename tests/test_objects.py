"""URLs in place of paths, against an S3 server on loopback."""

import json
import random
import threading
import uuid

import ase.io
import boto3
import pytest
from filelock import Timeout
from moto.server import ThreadedMotoServer

import lab
from lab import locks, objects
from lab.cluster.session import environment
from lab.files import atomic, remove, sole_writer
from lab.objects import fetch, located


@pytest.fixture(scope="module")
def s3():
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
    }
    with environment(settings):
        yield boto3.client("s3")
    server.stop()


class Bucket:
    def __init__(self, client):
        self.client, self.name = client, uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def names(self):
        listed = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return {entry["Key"] for entry in listed if not entry["Key"].endswith("/")}


@pytest.fixture
def bucket(s3):
    return Bucket(s3)


@pytest.fixture(autouse=True)
def move_to(tmp_path, monkeypatch):
    """Another node is another cache."""

    def node(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))

    node("first")
    return node


def test_a_config_and_its_data_are_read_there_and_the_run_opens_on_another_node(
    bucket, recipe, slab_file, relaxations, move_to, tmp_path
):
    bucket.put("my data/slabs.extxyz", slab_file.read_bytes())
    bucket.put("my data/large.bin", b"not asked for")
    bucket.put("recipe.yaml", str({**recipe, "data": {"train": "my data/*.extxyz"}}).encode())
    results = lab.train(f"{bucket.url}/recipe.yaml", out=f"{bucket.url}/run/")
    assert not list(tmp_path.rglob("large.bin")) and f"in {bucket.url}/run" in repr(results)
    assert not any(".partial" in key or ".claims" in key for key in bucket.names())
    expected = lab.predict(results, relaxations[:2])[0]

    move_to("second")
    (path,) = lab.Results.open(f"{bucket.url}/run").table["path"]
    assert path.startswith(f"{bucket.url}/run/trials/")
    assert list(lab.predict(path, relaxations[:2])[0]) == list(expected)
    again = lab.train(f"{bucket.url}/recipe.yaml", out=f"{bucket.url}/run")
    assert again.table["trial_seconds"][0] == results.table["trial_seconds"][0]


def test_a_store_grows_from_two_nodes(bucket, relaxations, slab_file, move_to, tmp_path):
    store = f"{bucket.url}/slabs.lab"
    for node, frames in (("a", relaxations[:6]), ("b", relaxations[6:12]), ("a", relaxations[:18])):
        move_to(node)
        ase.io.write(tmp_path / "part.extxyz", frames)
        lab.import_data(tmp_path / "part.extxyz", store)
    move_to("b")
    assert lab.info(store)["frames"] == 18
    lab.export(store, f"{bucket.url}/all.extxyz.gz")
    move_to("c")
    assert lab.info(f"{bucket.url}/all.extxyz.gz")["frames"] == 18


def test_the_cache_never_outlives_a_change(bucket):
    folder = located(f"{bucket.url}/run")
    with atomic(folder / "model" / "a") as partial:
        partial.write_text("old")
    bucket.put("run/b", b"one")
    assert (fetch(folder) / "b").read_text() == "one"
    bucket.put("run/b", b"two")  # of the same size, within the same second
    bucket.client.delete_object(Bucket=bucket.name, Key="run/model/a")
    assert (fetch(folder) / "b").read_text() == "two" and not (folder / "model").exists()
    remove(folder)
    assert not bucket.names()


def test_raw_output_is_left_there_only_beside_a_store(bucket):
    for key in ("ours/lab-store.json", "ours/calculations/x", "theirs/calculations/x"):
        bucket.put(key, b"")
    top = fetch(located(bucket.url))
    assert [path.parts[-3] for path in top.glob("*/calculations/x")] == ["theirs"]


def test_others_files_are_not_overwritten(bucket, recipe):
    bucket.put("run/model/notes.txt", b"mine")
    with pytest.raises(lab.InputError, match="holds other files"):
        lab.train(recipe, out=f"{bucket.url}/run")
    assert bucket.names() == {"run/model/notes.txt"}


def test_one_node_writes_at_a_time_and_a_dead_ones_claim_lapses(bucket, move_to, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    first = located(f"{bucket.url}/run")
    move_to("second")
    second = located(f"{bucket.url}/run")
    with sole_writer(first, "study.json", []), pytest.raises(lab.InputError, match="Another"):
        sole_writer(second, "study.json", []).__enter__()
    bucket.put("run/.lock.claims/dead", b"")
    with locks.locked(second / ".lock", wait=False):
        assert len(bucket.names()) == 2
        with pytest.raises(Timeout):
            locks.locked(first / ".lock", wait=False).__enter__()


def test_nodes_that_race_for_a_lock_take_turns(bucket, move_to, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 6.0)
    paths, inside, crowds = [], set(), []
    for node in "abcd":
        move_to(node)
        paths.append(located(f"{bucket.url}/.lock"))

    def enter(path):
        with locks.locked(path):
            inside.add(path)
            threading.Event().wait(0.05)
            crowds.append(len(inside))
            inside.remove(path)

    objects.in_parallel(enter, paths * 2)
    assert crowds == [1] * 8


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("https://example.org/a.xyz", "give a path, or a URL like s3://"),
        ("s3://", "give a path"),
        ("s3://my bucket*/a.xyz", "give a path"),
        ("s3://bucket/../../a.xyz", "give a path"),
        ("{bucket}/absent.xyz", "{bucket}/absent.xyz: no such file"),
        ("s3://absent/a.xyz", "s3://absent/a.xyz"),
    ],
)
def test_bad_urls_are_named(url, message, bucket, cli):
    result = cli("info", url.format(bucket=bucket.url))
    assert result.returncode == 2 and message.format(bucket=bucket.url) in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_an_object_that_keeps_changing_is_never_read_torn(bucket):
    path, ended = located(f"{bucket.url}/record"), threading.Event()

    def write():
        while not ended.wait(0.02):
            bucket.put("record", b"[%d]" % random.getrandbits(random.randint(40, 400)))

    bucket.put("record", b"[0]")
    (writer := threading.Thread(target=write)).start()
    try:
        assert all(json.loads(fetch(path).read_bytes()) for _ in range(60))
    finally:
        ended.set()
        writer.join()


def test_a_linked_cache_is_refused_as_nothing_would_be_uploaded(bucket, tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "first" / objects.MIRROR).symlink_to(tmp_path)
    with pytest.raises(lab.InputError, match="is a link"):
        located(bucket.url)


def test_a_starting_models_bill_and_the_whole_curve_reach_other_nodes(bucket, recipe, move_to):
    first = lab.train(recipe, out=f"{bucket.url}/first")
    (events,) = first.folder.glob("tensorboard/*/*")
    name = str(events.relative_to(first.folder.parent))
    assert (
        bucket.client.head_object(Bucket=bucket.name, Key=name)["ContentLength"]
        == events.stat().st_size
    )
    move_to("second")
    tuned = lab.train(
        recipe, f"init={bucket.url}/first", "cost.init=paid", out=f"{bucket.url}/tuned"
    )
    assert tuned.table["init_core_hours"][0] == first.table["cost"][0]


def test_a_queue_needs_a_path(bucket, slab_file):
    with pytest.raises(lab.InputError, match="Your queue cannot run vasp"):
        lab.label(slab_file, "queue=true", oracle="vasp", to=f"{bucket.url}/new.lab")
    assert not bucket.names()
