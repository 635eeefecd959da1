"""Starting from a trained model."""

import copy

import ase.io
import numpy as np
import polars as pl
import pytest
import torch
from ase.build import add_adsorbate, molecule

import lab
from lab.config.recipe import TrainSettings
from lab.training.optimizer import Optimizer
from models.condition import Condition
from tests.samples import alloy_slab, assert_same, labelled, random_model, relaxation


def relabelled(frames, path, stiffness=1.0, offset=0.0, **info):
    frames = copy.deepcopy(frames)
    for atoms in frames:
        atoms.info.update(info)
        results = atoms.calc.results
        results.update(
            energy=stiffness * results["energy"] + offset * len(atoms),
            forces=stiffness * results["forces"],
        )
    ase.io.write(path, frames)
    return path


def tuning(base, data, steps, **sections):
    return {
        "data": {"train": data, "val": {"fraction": 0.25}},
        "init": base,
        "train": {"steps": steps},
        **sections,
    }


@pytest.mark.parametrize(
    "change", ["train.lambda_e=900", "model.conditioning=input", "model.conditioning=every_layer"]
)
def test_new_elements_conditioning_and_weights_leave_step_0_unchanged(
    change, trained, relaxations, tmp_path
):
    frames = []
    for index in range(4):
        slab = alloy_slab(index)
        add_adsorbate(slab, "Al", 2.2, "fcc")
        frames += relaxation(slab, 2)
    ase.io.write(tmp_path / "al.xyz", frames)
    tuned = lab.train(tuning(trained, tmp_path / "al.xyz", 0), change, out=tmp_path / "run")
    assert_same(lab.predict(tuned, relaxations[:20]), lab.predict(trained, relaxations[:20]), 1e-6)
    assert 13 in lab.load_model(tuned).domain.trained_elements


def test_a_new_fidelity_starts_as_the_default_with_its_own_references(
    relaxations, tmp_path, recipe
):
    two = [
        relabelled(relaxations, tmp_path / f"{name}.xyz", scale, fidelity=name)
        for name, scale in (("high", 1), ("low", 2))
    ]
    base = lab.train(recipe, {"data.train": two, "train.steps": 60}, out=tmp_path / "base")
    data = relabelled(relaxations, tmp_path / "cc.xyz", offset=-700, fidelity="cc")
    tuned = lab.train(tuning(base, data, 0), "model.conditioning=every_layer", out=tmp_path / "run")
    sample = relaxations[:5]
    for name in ("high", "low"):
        assert_same(
            lab.predict(tuned, sample, fidelity=name),
            lab.predict(base, sample, fidelity=name),
            1e-6,
        )
    (energies, forces), (old_energies, old_forces) = (
        lab.predict(tuned, sample),
        lab.predict(base, sample),
    )
    np.testing.assert_allclose(forces, old_forces, atol=1e-6)
    np.testing.assert_allclose(energies, old_energies - 700 * 9, atol=1)


def test_unnamed_labels_with_another_zero_are_noticed(trained, relaxations, tmp_path, caplog):
    data = relabelled(
        relaxations[:12], tmp_path / "a.xyz", offset=-700
    )  # two formulas fix few references
    scores = lab.train(
        tuning(trained, data, 0), "data.val.by=block", out=tmp_path / "run"
    ).table.row(0, named=True)
    assert scores["val_energy_mae"] < 200
    assert scores["val_energy_mae_start"] > 6e6
    assert "another zero" in caplog.text


@pytest.mark.parametrize("labels", ["given", "init"])
def test_replay_cures_forgetting(labels, trained, relaxations, slab_file, tmp_path):
    config = tuning(
        trained, relabelled(relaxations, tmp_path / "stiff.xyz", 2.0, fidelity="high"), 80
    )
    old = slab_file
    if labels == "init":
        ase.io.write(old := tmp_path / "unlabelled.xyz", [atoms.copy() for atoms in relaxations])
    config["data"] |= {"replay": {"path": old, "labels": labels}}
    direct, cotuned = (
        lab.train(config, f"compose.replay_size={size}", out=tmp_path / "run").table["path"][0]
        for size in (0, "all")
    )
    forgot = lab.eval(direct, slab_file, baseline=trained)["forgetting"]
    assert (
        lab.eval(cotuned, slab_file, fidelity="replay", baseline=trained)["forgetting"]
        < 0.5 * forgot
    )
    assert forgot > 30


def test_pretraining_runs_once_and_never_sees_held_out_slabs(recipe, relaxations, tmp_path):
    low = relabelled(relaxations, tmp_path / "low.xyz", 0.5, fidelity="low")
    recipe["data"] |= {"replay": low, "test": {"old": {"fraction": 0.2, "source": "replay"}}}
    rows = [
        lab.train(
            recipe,
            "init=pretrain",
            f"compose.replay_size={size}",
            "cost.init=paid",
            out=tmp_path / "run",
        ).table.row(0, named=True)
        for size in (0, 20)
    ]
    (pretraining,) = set((tmp_path / "run" / "trials").iterdir()) - {
        tmp_path / "run" / "trials" / row["trial"] for row in rows
    }
    seen = pl.read_parquet(pretraining / "frames.parquet")
    held = pl.read_parquet(f"{rows[0]['path']}/frames.parquet").filter(
        pl.col("split").is_in(["val", "old"])
    )
    assert set(seen["fidelity"]) == {"low"}
    assert not set(seen["slab_id"]) & set(held["slab_id"])
    assert rows[0]["old_forgetting"] == rows[0]["old_force_mae"] - rows[1]["old_force_mae_start"]
    assert rows[0]["init_core_hours"] == pytest.approx(0.01 * len(seen), abs=0.005)


def test_frozen_layers_stay_put(trained, slab_file, tmp_path):
    before = lab.load_model(trained)
    after = lab.load_model(
        lab.train(
            tuning(trained, slab_file, 5), "train.freeze=2", "train.weight_decay=0.1", out=tmp_path
        )
    )
    for (name, old), new in zip(before.named_parameters(), after.parameters(), strict=True):
        frozen = name == "network.embedding" or (
            name.startswith("network.layers.0") and "readout" not in name
        )
        assert torch.equal(old, new) == frozen, name


def test_thawing_goes_from_the_top_down():
    optimizer = Optimizer(
        random_model(max_ell=1),
        TrainSettings(steps=12, freeze=3, thaw="gradual"),
        torch.arange(5),
        True,
    )
    assert [len(optimizer.frozen_depths(step)) for step in range(1, 13)] == [
        3,
        3,
        2,
        2,
        1,
        1,
        0,
        0,
        0,
        0,
        0,
        0,
    ]


def test_settings_that_contradict_the_starting_model(trained, slab_file, tmp_path):
    with pytest.raises(lab.InputError, match=r"model\.channels is 16, but init has 8"):
        lab.train(tuning(trained, slab_file, 1), "model.channels=16", out=tmp_path / "run")
    with pytest.raises(lab.InputError, match="which this run would replace"):
        lab.train(tuning(trained, slab_file, 1), out=trained.folder / "trials" / "..")
    assert not (tmp_path / "run").exists()


def test_a_starting_model_is_sunk_unless_paid(trained, slab_file, tmp_path):
    sunk, paid = (
        lab.train(tuning(trained, slab_file, 1), f"cost.init={rule}", out=tmp_path).table["cost"][0]
        for rule in ("sunk", "paid")
    )
    assert paid - sunk == pytest.approx(trained.table["cost"][0])


def test_newly_stated_spin_keys_leave_a_conditioned_model_unchanged(tmp_path):
    conditions = Condition("high"), Condition("low")
    base, water = (
        random_model(conditions=conditions, conditioning="input", max_ell=1),
        molecule("H2O"),
    )
    frames = [
        labelled(water, sid=str(index), spin=1, is_spin_off=False, fidelity="high")
        for index in range(4)
    ]
    for index, atoms in enumerate(frames):
        atoms.positions[0] += 0.01 * index
        atoms.calc.atoms = atoms.copy()
    ase.io.write(tmp_path / "a.xyz", frames)
    tuned = lab.train(
        tuning(base, tmp_path / "a.xyz", 0), "model.dtype=float64", out=tmp_path / "run"
    )
    np.testing.assert_allclose(
        lab.predict(tuned, frames)[1], lab.predict(base, frames)[1], atol=1e-12
    )
