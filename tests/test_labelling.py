"""`lab label`: nothing lost, nothing paid for twice, and one bad structure costs one label."""

import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
import polars as pl
import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.emt import EMT
from tblite.ase import TBLite

import lab
from lab.cluster.session import ray_session
from lab.data.frame import Frame
from lab.data.store import Store
from lab.oracles.keys import structure_key
from tests.samples import ROOT, TINY, alloy_slab


@pytest.fixture(scope="module", autouse=True)
def one_ray():
    with ray_session(2):
        yield


def slabs(count, **moods):
    structures = []
    for index in range(count):
        atoms = alloy_slab(index % 5)
        atoms.rattle(0.05, seed=index)
        atoms.info = {"name": f"n{index}", "mood": moods.get(f"n{index}", "calm")}
        structures.append(atoms)
    return structures


@pytest.fixture
def label(tmp_path):
    def run(structures, oracle, *overrides, name="in.extxyz"):
        ase.io.write(tmp_path / name, structures)
        store = lab.label(tmp_path / name, *overrides, oracle=oracle, to=tmp_path / "out.lab")
        return sorted(Store(store), key=lambda frame: (frame.info["sid"], frame.info["fid"]))

    return run


@pytest.fixture
def moody(tmp_path):
    return {"name": "tests.oracles:Moody", "parameters": {"log": str(tmp_path / "calls")}}


def calls(tmp_path):
    return Counter(re.findall(r"start (\w+)", (tmp_path / "calls").read_text()))


def assert_is_emt(frame):
    atoms = frame.to_atoms()
    atoms.calc = EMT()
    assert frame.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-10)
    np.testing.assert_allclose(frame.forces, atoms.get_forces(apply_constraint=False), atol=1e-10)


def test_labels_are_raw_timed_and_keep_the_structures_metadata(label, tmp_path):
    structures = slabs(3)
    structures[0].info.update(REF_energy=7.0, core_seconds=1e6, fidelity="low")
    frames = label(structures, "emt")
    for frame in frames:
        assert_is_emt(frame)
        assert frame.forces[:4].any() and not frame.free[:4].any()
        assert 0 < frame.info["core_seconds"] < 5 and frame.info["fidelity"] == "emt"
        assert frame.info["is_standalone"] and "REF_energy" not in frame.info
    assert {frame.info["name"] for frame in frames} == {"n0", "n1", "n2"}
    assert not list((tmp_path / "out.lab" / "journal").iterdir())


def test_a_structure_is_paid_for_once_however_it_is_given(label, moody, tmp_path):
    structures = slabs(4)
    label([*structures[:3], structures[0]], moody, name="in.traj")
    moved = structures[1].copy()
    moved.positions[5] += moved.cell[0]
    moved.info["name"] = "moved"
    frames = label([moved, *structures], moody, "time_limit=99", "retries=3")
    assert calls(tmp_path) == dict.fromkeys(["n0", "n1", "n2", "n3"], 1) and len(frames) == 4


def test_keys_tell_apart_what_changes_a_label():
    def key(change=lambda atoms: None, method=""):
        atoms = molecule("H2O")
        change(atoms)
        return structure_key(Frame.from_atoms(atoms), method)

    changes = [
        lambda atoms: atoms.info.update(charge=2),
        lambda atoms: atoms.info.update(spin=3),
        lambda atoms: atoms.set_initial_magnetic_moments([0, 1, -1]),
        lambda atoms: atoms.set_distance(0, 1, atoms.get_distance(0, 1) + 1e-4),
        lambda atoms: atoms.set_atomic_numbers([16, 1, 1]),
    ]
    assert len({key(), key(method="other"), *map(key, changes)}) == 7
    assert key(lambda atoms: atoms.info.update(spin=1, charge=0, sid="x")) == key()


def test_each_fault_costs_one_label_and_is_kept_with_its_reason(label, moody, tmp_path):
    moods = {
        "n1": "hang",
        "n2": "crash",
        "n3": "diverge",
        "n4": "raise",
        "n5": "blank",
        "n6": "crash once",
    }
    structures = slabs(10, **moods)
    structures[7].positions[7] = structures[7].positions[6] + (0.8, 0, 0)
    frames = {frame.info["name"]: frame for frame in label(structures, moody, "time_limit=2")}
    reasons = {name: f.info["rejected_for"] for name, f in frames.items() if not f.results}
    assert reasons == {
        "n1": "time limit",
        "n2": "crashed",
        "n3": "not converged",
        "n4": "error",
        "n5": "no number",
        "n7": "force",
    }
    assert len(frames) == 10
    assert calls(tmp_path) == {name: 1 + (name in ("n2", "n4", "n6")) for name in frames}
    assert frames["n1"].info["core_seconds"] == pytest.approx(2, abs=1)
    assert "licence server" in frames["n4"].info["rejected_detail"]
    assert np.abs(frames["n7"].arrays["rejected_forces"]).max() > 50
    folder = tmp_path / "out.lab" / "calculations" / frames["n2"].info["label_key"]
    assert "working on n2" in (folder / "output.txt").read_text()
    with pytest.raises(ProcessLookupError):
        os.kill(int(re.search(r"pid (\d+)", (tmp_path / "calls").read_text())[1]), 0)

    before = calls(tmp_path)
    label(structures, moody)
    assert calls(tmp_path) == before
    summary = lab.info(tmp_path / "out.lab")
    assert (summary["frames"], summary["rejected"]) == (4, Counter(reasons.values()))
    assert summary["cost"] == pytest.approx(
        sum(f.info["core_seconds"] for f in frames.values()) / 3600
    )
    for rejected, count in ((False, 4), (True, 10)):
        path = lab.export(tmp_path / "out.lab", tmp_path / "all.extxyz", rejected=rejected)
        assert len(ase.io.read(path, ":")) == count

    for atoms in structures:
        atoms.info["mood"] = "calm"
    label(structures, moody, "retry_failed=true")
    assert set(calls(tmp_path) - before) == {"n1", "n2", "n3", "n4"}
    assert lab.info(tmp_path / "out.lab")["frames"] == 8


def test_rejected_labels_are_billed_and_never_trained_on(label, tmp_path):
    structures = slabs(12)
    for atoms in structures[:3]:
        atoms.positions[7] = atoms.positions[6] + (0.8, 0, 0)
    frames = label(structures, "emt")
    data = {"train": tmp_path / "out.lab", "val": {"by": "frame", "fraction": 0.2}}
    recipe = {"data": data, "model": TINY, "train": {"steps": 2}}
    row = lab.train(recipe, out=tmp_path / "run").table.row(0, named=True)
    used = np.sort([frame.info["core_seconds"] for frame in frames if frame.results])
    markup = sum(frame.info["core_seconds"] for frame in frames) / used.sum()
    assert row["n_train_frames"] == 7 and markup > 1.1
    trained_on = ids_of(row["path"])
    store = Store(tmp_path / "out.lab")
    own = sum(store.read(frame_id).info["core_seconds"] for frame_id in trained_on)
    assert row["label_core_hours"] == pytest.approx(markup * own / 3600)


def ids_of(folder):
    return pl.read_parquet(Path(folder) / "frames.parquet").filter(split="train")["frame_id"]


def test_an_oracle_that_never_works_stops_early_and_is_tried_again(label, moody, tmp_path):
    with pytest.raises(lab.InputError, match=r"gave no label.*licence server is down"):
        label(slabs(40, **{f"n{i}": "raise" for i in range(40)}), moody, "retries=0")
    assert calls(tmp_path).total() < 20
    assert sum(bool(frame.results) for frame in label(slabs(40), moody)) == 40


@pytest.mark.slow
def test_kill_9_while_labelling_200_loses_none_and_repeats_only_those_in_flight(moody, tmp_path):
    ase.io.write(tmp_path / "in.extxyz", slabs(200))
    oracle = str({**moody, "parameters": {**moody["parameters"], "seconds": 0.05}})
    command = [sys.executable, "-m", "lab", "label", tmp_path / "in.extxyz", "--oracle", oracle]
    command += ["--to", tmp_path / "out.lab"]
    process = subprocess.Popen(command, cwd=ROOT)
    while len(list(tmp_path.glob("out.lab/journal/[!.]*"))) < 60:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    time.sleep(3)
    started, saved = calls(tmp_path), {frame.info["name"] for frame in Store(tmp_path / "out.lab")}
    assert 60 <= lab.info(tmp_path / "out.lab")["frames"] == len(saved) < 200
    assert len(set(started) - saved) <= len(os.sched_getaffinity(0))

    subprocess.run(command, cwd=ROOT, check=True)
    frames = list(Store(tmp_path / "out.lab"))
    assert sorted(frame.info["name"] for frame in frames) == sorted(f"n{i}" for i in range(200))
    assert {name for name, count in calls(tmp_path).items() if count > 1} == set(started) - saved
    for frame in frames[::20]:
        assert_is_emt(frame)


def test_a_relaxation_cut_at_k_goes_on_without_paying_again(label, moody, tmp_path):
    starts = slabs(2)
    for index, atoms in enumerate(starts):
        atoms.info["sid"] = f"slab{index}"
    short = label(starts, moody, "follow.relax.steps=3")
    frames = label(starts, moody, "follow.relax.steps=5")
    assert (len(short), len(frames), calls(tmp_path).total()) == (6, 10, 10)
    assert [frame.info["fid"] for frame in frames] == [*range(5)] * 2
    assert {frame.info["kind"] for frame in frames} == {"relaxation"}
    assert not any("is_standalone" in frame.info for frame in frames)
    config = {"potential": "emt", "systems": {"file": tmp_path / "in.extxyz"}}
    walked = ase.io.read(
        lab.propose(config, "samplers.relax.steps=5", to=tmp_path / "p.extxyz"), ":"
    )
    for frame, atoms in zip(frames, walked, strict=True):
        assert_is_emt(frame)
        np.testing.assert_allclose(frame.positions, atoms.positions, atol=1e-10)


def test_md_walkers_share_their_first_label(label, moody, tmp_path):
    md = "follow={md: {temperature: 900, steps: 4, walkers: 3}}"
    frames = label(slabs(1), moody, md)
    assert len(frames) == calls(tmp_path).total() == 1 + 3 * 4
    assert len({frame.info["sid"] for frame in frames}) == 3
    assert len(label(slabs(1), moody, md)) == calls(tmp_path).total() == 13


def test_xtb_gets_charge_and_spin(label):
    singlet, triplet, anion = (
        molecule("O2", magmoms=[0, 0]),
        molecule("O2"),
        molecule("OH", magmoms=[0, 0]),
    )
    anion.info["charge"] = -1
    energies = {
        (f.info.get("charge", 0), f.info["spin"]): f.energy
        for f in label([singlet, triplet, anion], "xtb")
    }
    anion.calc = TBLite(charge=-1, verbosity=0)
    assert energies[-1, 1] == pytest.approx(anion.get_potential_energy(), abs=1e-8)
    assert energies[0, 3] < energies[0, 1] - 0.3


def test_any_calculator_gets_charge_spin_and_moments(label, moody, tmp_path):
    cation = molecule("H2O")
    cation.info.update(charge=1, spin=4)
    moody["parameters"].update(total="$charge", multiplicity="$spin")
    [frame] = label([cation], moody)
    output = tmp_path / "out.lab" / "calculations" / frame.info["label_key"] / "output.txt"
    assert "{'total': 1, 'multiplicity': 4} 3.0" in output.read_text()


def test_a_calculator_may_lie_beside_the_oracles_file(label, tmp_path):
    (tmp_path / "mine.py").write_text("from ase.calculators.emt import EMT as Mine\n")
    (tmp_path / "oracle.yaml").write_text("name: mine:Mine\n")
    [frame] = label(slabs(1), tmp_path / "oracle.yaml")
    assert_is_emt(frame)
    assert frame.info["fidelity"] == "Mine"


def test_a_teacher_gives_its_predictions(label, trained, relaxations):
    [frame] = label(relaxations[:1], trained.folder)
    energies, forces = lab.predict(trained.folder, [frame.to_atoms()], fidelity="default")
    assert frame.energy == pytest.approx(energies[0], abs=1e-5)
    np.testing.assert_allclose(frame.forces, forces[0], atol=1e-5)


def test_a_pool_gives_its_labels_at_their_first_cost(label, slab_file, relaxations):
    found, missing = sorted(
        label(
            [relaxations[3].copy(), *slabs(1)], {"name": "pool", "data": slab_file}, name="in.traj"
        ),
        key=lambda frame: not frame.results,
    )
    assert found.energy == pytest.approx(relaxations[3].get_potential_energy())
    assert (found.info["core_seconds"], missing.info["rejected_for"]) == (36, "not in the pool")


def test_other_settings_are_another_fidelity_and_cannot_take_its_name(label):
    water = [molecule("H2O")]
    label(water, "xtb")
    assert len(label(water, "xtb", "parameters.max_iterations=99")) == 1
    frames = label(water, "xtb", "hamiltonian=GFN1-xTB")
    assert (
        len({frame.info["fidelity"] for frame in frames})
        == len({frame.energy for frame in frames})
        == 2
    )
    with pytest.raises(lab.InputError, match=r"other settings \(hamiltonian\)"):
        label(water, "xtb", "hamiltonian=GFN1-xTB", "fidelity=xtb")


def test_filters_on_energy_use_the_references_in_the_same_command(label):
    clean, hydrogen = alloy_slab(0), molecule("H2")
    clean.info = {"kind": "slab", "slab_id": "a"}
    covered = [clean + Atoms("H", [(1.3, 0.7, clean.positions[-1, 2] + h)]) for h in (1.2, 4.0)]
    for atoms in covered:
        atoms.info = {"slab_id": "a"}
    frames = label([*covered, clean, hydrogen], "emt", "filters.adsorption_energy=1.5")
    [rejected] = [frame for frame in frames if not frame.results]
    energy = {len(frame.numbers): frame.energy for frame in frames if frame.results}
    expected = rejected.info["rejected_energy"] - energy[8] - energy[2] / 2
    assert rejected.info["rejected_for"] == "adsorption_energy"
    assert rejected.info["rejected_detail"] == f"{expected:.4g} is beyond 1.5"


@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        ("dft", "'dft' is not an oracle"),
        ("{name: xtb, core: 2}", "Did you mean 'cores'"),
        ("{name: xtb, parameters: {acuracy: 1}}", "takes no 'acuracy'"),
        ("{name: xtb, follow: afir}", "follows `relax` or `md`"),
        ("no.such.Calculator", "Cannot import no.such:Calculator"),
        ("emt", "structure 0 (in-"),
        ("{name: orca, command: nowhere orca.inp}", "no program that can be found"),
        ("{name: xtb, cores: 4096}", "needs 4096 cores"),
    ],
)
def test_a_bad_oracle_is_named_and_leaves_no_store(oracle, message, label, tmp_path):
    with pytest.raises(lab.InputError, match=re.escape(message)):
        label([molecule("SH2")], oracle)
    assert not (tmp_path / "out.lab").exists()


def test_two_walks_that_meet_pay_once(tmp_path):
    """Each start is the step after the one before."""
    (start,) = slabs(1)
    ase.io.write(tmp_path / "start.traj", start)
    first = lab.label(
        tmp_path / "start.traj", "follow.relax.steps=2", oracle="emt", to=tmp_path / "a"
    )
    ase.io.write(tmp_path / "starts.traj", [frame.to_atoms() for frame in Store(first)])
    parameters = {"log": str(tmp_path / "calls"), "cpu": 0.5}
    oracle = {"name": "tests.oracles:Burning", "parameters": parameters}
    lab.label(tmp_path / "starts.traj", "follow.relax.steps=2", oracle=oracle, to=tmp_path / "b")
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) == len(set(calls)) == 3
