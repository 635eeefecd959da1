"""Several ranks train as one does."""

import json
import subprocess
import sys

import ase.io
import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from hypothesis import given
from hypothesis import strategies as st

import lab
from lab.cluster import capacity
from lab.cluster.capacity import Needs
from lab.data.dataset import opened
from lab.training.batching import balanced
from lab.training.examples import Examples
from tests.samples import ROOT, TINY, labelled

RANK = """
import json, sys, torch, lab
from torch import distributed
from lab.cluster.site import Site
from lab.training import team, workload

rank, folder, runs = int(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
torch.set_num_threads(1)
distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=3)
shares, own = [], workload.Workload._own
def noted(self, examples, positions, share):
    pieces = list(own(self, examples, positions, share))
    if examples is self.examples:
        shares.append(sorted({c.fidelity for batch, _ in pieces for c in batch.conditions}))
    return pieces
workload.Workload._own = noted
if rank:
    team.follow(0)
else:
    with team.leading(0) as leader:
        Site.train = lambda self, work, name, hear: work(leader, hear)
        for name, config in runs.items():
            try:
                lab.train(config, out=f"{folder}/{name}")
            except lab.InputError as error:
                print(name, error)
print(json.dumps(shares))
"""


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """From 2 to 108 atoms. Few are of low fidelity, and some have an energy only."""
    folder = tmp_path_factory.mktemp("uneven")
    shapes = [bulk("Cu", cubic=True) * n for n in (3, 1, 2, (3, 2, 2))] + [molecule("CO")]
    frames = []
    for index in range(20):
        (atoms := shapes[index % 5].copy()).rattle(0.05, seed=index)
        fidelity = "low" if index % 7 == 0 else "high"
        frames.append(labelled(atoms, sid=str(index), fidelity=fidelity))
        if index % 6 == 1:
            del frames[-1].calc.results["forces"]
    ase.io.write(folder / "train.extxyz", frames[:17])
    ase.io.write(folder / "val.extxyz", frames[17:])
    return {name: str(folder / f"{name}.extxyz") for name in ("train", "val")}


def weights(run):
    return torch.nn.utils.parameters_to_vector(lab.load_model(run).parameters())


def test_three_ranks_reach_the_very_weights_of_one(uneven, tmp_path):
    """Also after a run that failed, and with shares that are empty or lack a fidelity."""
    model, train = TINY | {"cutoff": 5.5}, {"steps": 15, "batch_size": 12}
    base = {"data": uneven, "model": model, "train": train, "resources": {"cores": 1}}
    runs = {
        "failing": base | {"train": {"steps": 15, "learning_rate": 1e12}},
        "default": base,
        "double": base
        | {"model": model | {"dtype": "float64"}, "train": train | {"batch_size": 5}},
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), tmp_path, json.dumps(runs)],
            cwd=ROOT,
            env={"GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(3)
    ]
    try:
        outputs = [rank.communicate(timeout=200)[0].splitlines() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert outputs[0][0].startswith("failing Training failed")
    shares = [share for output in outputs[1:] for share in json.loads(output[-1])]
    assert all(share in shares for share in ([], ["high"], ["high", "low"]))
    for name in ("default", "double"):
        alone = lab.train(runs[name], out=tmp_path / f"{name} alone")
        torch.testing.assert_close(weights(tmp_path / name), weights(alone), atol=1e-12, rtol=0)
        together = lab.Results.open(tmp_path / name).table
        assert together["n_new_frames_seen"][0] == alone.table["n_new_frames_seen"][0]


def test_labels_are_counted_from_the_catalogue_as_they_are_in_the_frames(uneven, tmp_path):
    run = lab.train({"data": uneven, "model": TINY, "train": {"steps": 0}}, out=tmp_path)
    with opened(uneven["train"]) as (library, frames):
        examples = Examples(library, frames, lab.load_model(run).blueprint)
        for place, example in enumerate(examples):
            labels = example.energy, example.forces[:, 0], example.stress[0, 0]
            assert examples.count_labels([place]) == [np.isfinite(own).sum() for own in labels]


@given(st.lists(st.integers(1, 500), max_size=40), st.integers(1, 8))
def test_shares_hold_each_frame_once_and_differ_by_at_most_a_frame(sizes, count):
    groups = balanced(sizes, count)
    assert sorted(place for group in groups for place in group) == list(range(len(sizes)))
    loads = [sum(sizes[place] for place in group) for group in groups]
    assert len(groups) == count and max(loads) - min(loads) <= max(sizes, default=0)


def test_training_needs_no_ray(recipe, tmp_path):
    script = f"import sys, lab; sys.modules['ray'] = None; lab.train({recipe!r}, out='.')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert lab.load_model(tmp_path)


def test_more_workers_than_cores_fail_at_once(recipe, tmp_path):
    with pytest.raises(lab.InputError, match=r"needs 4000 workers, each with 1 core, but Ray has"):
        lab.train(recipe, "resources.workers=4000", out=tmp_path)


@pytest.mark.gpu
def test_a_gpu_trains_as_the_cpu_does(uneven, tmp_path):
    config = {"data": uneven, "model": TINY | {"dtype": "float64"}}
    config["train"] = {"steps": 15, "optimizer": "adamw"}
    cpu, gpu = (lab.train(config, f"resources.gpus={n}", out=tmp_path / str(n)) for n in (0, 1))
    assert gpu.table["train_gpu_hours"][0] > cpu.table["train_gpu_hours"][0] == 0
    torch.testing.assert_close(weights(gpu), weights(cpu), atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        (Needs(), 20),
        (Needs(workers=2, cores=5), 1),
        (Needs(cores=9), 0),
        (Needs(gpus=0.25), 12),
        (Needs(gpus=0.4), 6),  # not 7: no share spans two cards
        (Needs(cores=4, gpus=0.1), 4),
        (Needs(workers=2, gpus=1), 1),
    ],
)
def test_runs_are_packed_node_by_node_and_card_by_card(needs, expected, monkeypatch):
    nodes = {"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1}, {"CPU": 4}, {"memory": 1}
    monkeypatch.setattr(capacity, "live_nodes", lambda: [{"Resources": own} for own in nodes])
    assert capacity.slots(needs) == expected
