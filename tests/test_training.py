"""The training loop and what feeds it."""

import copy
import subprocess
import sys
from itertools import islice

import ase.io
import numpy as np
import polars as pl
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

import lab
from lab.config.recipe import TrainSettings
from lab.training import loop, soap
from lab.training.batching import plan_batches
from lab.training.examples import Example, batched
from lab.training.loss import Loss
from lab.training.references import Terms
from lab.training.workload import Workload
from models.batch import Graph
from models.condition import State
from tests.samples import PLAIN, TINY, awkward_structures, labelled, random_model


def row(results):
    return results.table.row(0, named=True)


def weights(results):
    return (results.folder / "model" / "weights.safetensors").read_bytes()


def test_training_learns_and_leaves_what_it_promises(trained):
    result = row(trained)
    assert result["val_force_mae"] < 0.5 * result["val_force_mae_zero"]
    frames = pl.read_parquet(f"{result['path']}/frames.parquet")
    train, val = frames.filter(split="train"), frames.filter(split="val")
    assert (len(train), len(val)) == (result["n_train_frames"], 24) == (72, 24)
    assert not set(train["slab_id"]) & set(val["slab_id"])
    assert result["label_core_hours"] == pytest.approx(0.72)
    assert result["cost"] == pytest.approx(0.72 + result["train_core_hours"])
    assert result["n_new_frames_seen"] == 150 * 4


def test_reported_errors_are_those_of_the_saved_model(trained, relaxations):
    held = set(pl.read_parquet(f"{row(trained)['path']}/frames.parquet").filter(split="val")["sid"])
    frames = [atoms for atoms in relaxations if atoms.info["sid"] in held]
    energies, forces = lab.predict(trained.folder / "model", frames)
    errors = 1000 * np.array(
        [(f - a.get_forces())[4:] for f, a in zip(forces, frames, strict=True)]
    )
    energy_errors = 1000 * np.abs(energies - [atoms.get_potential_energy() for atoms in frames])
    expected = (
        np.abs(errors).mean(),
        np.sqrt(np.mean(errors**2)),
        energy_errors.mean(),
        energy_errors.mean() / 9,
    )
    names = "val_force_mae", "val_force_rmse", "val_energy_mae", "val_energy_mae_per_atom"
    assert [row(trained)[name] for name in names] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
def test_resuming_equals_not_stopping(optimizer, recipe, tmp_path, monkeypatch):
    settings = recipe, "train.steps=25", f"train.optimizer={optimizer}"
    whole = lab.train(*settings, out=tmp_path / "whole")
    calls, gradient = [], Workload.gradient

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 14:
            raise KeyboardInterrupt
        return gradient(*arguments)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Workload, "gradient", interrupted)
    with pytest.raises(KeyboardInterrupt):
        lab.train(*settings, out=tmp_path / "resumed")
    assert weights(lab.train(*settings, out=tmp_path / "resumed")) == weights(whole)
    lab.train(*settings, out=tmp_path / "resumed")
    assert len(calls) == 26


def test_other_settings_or_data_are_never_passed_off_as_current(recipe, relaxations, tmp_path):
    recipe["data"]["train"] = path = tmp_path / "data.xyz"
    ase.io.write(path, relaxations)
    first = lab.train(recipe, out=tmp_path / "run")
    seen = [weights(first), weights(lab.train(recipe, "train.lambda_e=50", out=tmp_path / "run"))]
    ase.io.write(path, relaxations[1:])
    seen.append(weights(lab.train(recipe, out=tmp_path / "run")))
    assert len(set(seen)) == 3
    assert lab.load_model(row(first)["path"])


def test_test_labels_and_fixed_atoms_forces_change_nothing(recipe, relaxations, tmp_path):
    results = []
    for name, noise in (("true", 0.0), ("spoiled", 5.0)):
        frames = copy.deepcopy(relaxations)
        for atoms in frames:
            atoms.calc.results["forces"][:4] += noise
        for atoms in frames[-12:]:
            atoms.calc.results["forces"] += noise
            atoms.calc.results["energy"] += noise
        ase.io.write(tmp_path / f"{name}.traj", frames[:-12])
        ase.io.write(tmp_path / f"{name}_test.traj", frames[-12:])
        recipe["data"] |= {
            "train": tmp_path / f"{name}.traj",
            "test": {"ood": tmp_path / f"{name}_test.traj"},
        }
        results.append(lab.train(recipe, out=tmp_path / name))
    assert weights(results[0]) == weights(results[1])
    assert row(results[1])["ood_force_mae"] > 4000 > row(results[0])["ood_force_mae"]


def test_a_frame_in_training_and_evaluation_is_reported(recipe, relaxations, tmp_path, caplog):
    ase.io.write(tmp_path / "val.traj", relaxations[:5])
    result = lab.train(recipe, {"data.val": tmp_path / "val.traj"}, out=tmp_path / "run")
    assert row(result)["n_leaked_frames"] == 5
    assert "5 of the 5 frames of val are in the training data too" in caplog.text


def test_references_and_scale_come_from_the_trials_own_frames(recipe, relaxations, tmp_path):
    result = lab.train(
        recipe,
        "compose.n_slabs=1",
        "compose.k_frames=2",
        "compose.systems_per_slab=1",
        "train.steps=0",
        out=tmp_path,
    )
    chosen = (
        pl.read_parquet(f"{row(result)['path']}/frames.parquet")
        .filter(split="train")
        .select("sid", "fid")
        .rows()
    )
    frames = [atoms for atoms in relaxations if (atoms.info["sid"], atoms.info["fid"]) in chosen]
    model = lab.load_model(result)
    references = [
        model.references[0, model.species[atoms.numbers]].sum().item() for atoms in frames
    ]
    assert np.mean(references) == pytest.approx(
        np.mean([atoms.get_potential_energy() for atoms in frames]), abs=1e-9
    )
    assert model.scales.item() == pytest.approx(
        np.sqrt(np.mean([atoms.get_forces()[4:] ** 2 for atoms in frames]))
    )

    assert row(result)["val_unseen_share"] >= 0.5
    unseen = next(atoms for atoms in relaxations if set(atoms.numbers) - set(frames[0].numbers))
    with pytest.raises(lab.InputError, match="structure 0: the model never saw"):
        lab.predict(model, [unseen])


def test_huge_total_energies_lose_no_digits(recipe, relaxations, tmp_path):
    frames = copy.deepcopy(relaxations)
    for atoms in frames:
        atoms.calc.results["energy"] -= 59_000.123 * len(atoms)
    ase.io.write(tmp_path / "shifted.xyz", frames)
    plain = row(lab.train(recipe, out=tmp_path / "plain"))
    shifted = row(
        lab.train(recipe, {"data.train": tmp_path / "shifted.xyz"}, out=tmp_path / "shifted")
    )
    assert shifted["val_energy_mae"] == pytest.approx(plain["val_energy_mae"], abs=0.1)


def test_undetermined_references_stay_near_the_prior():
    terms, energies = Terms((1, 6, 8)), np.array([-14.0, -16.0])
    frames = pl.DataFrame({"formula": "H2O", "charge": 0, "spin": [1, 1]})
    assert terms.fit(frames, energies) == pytest.approx([-5, -5, -5])
    assert terms.fit(frames, energies, np.array([-1.0, -7.0, -8.0])) == pytest.approx([-3, -7, -9])


def test_a_few_broken_frames_do_not_shift_the_references():
    frames = pl.DataFrame({"formula": "H2", "charge": 0, "spin": [1] * 50})
    energies = np.random.default_rng(0).normal(-30, 0.1, 50) + 140 * (np.arange(50) < 3)
    assert Terms((1,)).fit(frames, energies) == pytest.approx([-15], abs=0.05)


def test_ionising_costs_the_same_at_any_size():
    frames = pl.DataFrame(
        {"formula": ["H2", "H2", "H8", "H8"], "charge": [0, 1, 0, 1], "spin": [1, 2, 1, 2]}
    )
    terms = Terms((1,), (State(1, 2), State(0, 1)))
    assert terms.fit(frames, np.array([-30.0, -18.0, -120.0, -108.0])) == pytest.approx(
        [-15, 12, 0]
    )


def molecule_file(path, extra=()):
    frames = [molecule("H2O") for _ in range(20)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.03, seed=seed)
    frames = [labelled(atoms) for atoms in frames]
    del frames[3].calc.results["forces"], frames[4].calc.results["energy"]
    ase.io.write(path, [*extra, *frames])
    return {"data": {"train": path}, "model": TINY, "train": {"steps": 5}}


def test_isolated_atoms_among_the_frames_become_references(tmp_path):
    atoms = [Atoms("H"), Atoms("O")]
    for atom, energy in zip(atoms, (-13.6, -2041.0), strict=True):
        atom.calc = SinglePointCalculator(atom, energy=energy)
    config = molecule_file(tmp_path / "a.xyz", atoms)
    result = lab.train(config, "train.references=isolated", out=tmp_path / "isolated")
    assert row(result)["n_train_frames"] == 18
    assert lab.load_model(result).references.tolist() == [[-13.6, -2041.0]]

    hydrogen, oxygen = (
        lab.load_model(
            lab.train(config, "train.references=formation", "train.steps=0", out=tmp_path / "hof")
        )
        .references[0]
        .tolist()
    )
    # The fit moves H twice as far as O from the atoms less their heats of formation, 2.26 and 2.58
    # eV.
    assert hydrogen - (-13.6 - 2.259) == pytest.approx(2 * (oxygen - (-2041.0 - 2.583)), abs=0.01)
    with pytest.raises(lab.InputError, match="no energy for O"):
        lab.train(
            molecule_file(tmp_path / "b.xyz", atoms[:1]),
            "train.references=isolated",
            out=tmp_path / "none",
        )


def test_the_loss_by_hand_in_pieces_and_with_labels_missing():
    model, settings = random_model(max_ell=1), TrainSettings(lambda_e=4, lambda_f=100)
    structures, examples = awkward_structures()[:3], []
    for atoms, energy, forces, offset in zip(
        structures, *lab.predict(model, structures), (1, -3, np.nan), strict=True
    ):
        graph = Graph.build(
            atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, model.cutoff, PLAIN
        )
        forces = forces + np.array([0.3, 0.4, 0.0])
        forces[0] = np.nan
        examples.append(Example(graph, energy + offset, forces, np.full((3, 3), np.nan)))
    loss = Loss([2, sum(len(atoms) - 1 for atoms in structures), 0], settings, scale=2.0)
    pieces = [piece for example in examples for piece in batched([example], model.device)]
    assert sum(loss(model(batch), labels, batch) for batch, labels in pieces) == pytest.approx(
        (4 * 2 + 100 * 0.5) / 2
    )


def test_stress_labels_are_learned(tmp_path):
    frames = []
    for strain in np.random.default_rng(0).normal(0, 0.02, (30, 3, 3)):
        atoms = bulk("Cu")
        atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
        atoms.calc = EMT()
        atoms.get_stress()
        frames.append(atoms)
    ase.io.write(tmp_path / "a.traj", [*frames, labelled(Atoms("Cu2", [(0, 0, 0), (2.3, 0, 0)]))])
    config = {
        "data": {"train": tmp_path / "a.traj", "val": {"by": "block", "fraction": 0.2}},
        "model": TINY,
        "train": {"steps": 60, "lambda_e": 0},
    }
    without, taught = (
        row(lab.train(config, f"train.lambda_s={weight}", out=tmp_path / str(weight)))
        for weight in (0, 100)
    )
    assert taught["val_stress_mae"] < 0.5 * without["val_stress_mae"]


def test_batches_hold_equal_work_and_visit_every_frame():
    sizes = np.array([5] * 30 + [50] * 10)
    batches = list(islice(plan_batches(sizes, sizes[:0], 8, None, seed=0), 50))
    assert all(abs(sizes[batch].sum() - 8 * sizes.mean()) <= 50 for batch in batches)
    stream = [index for batch in batches for index in batch]
    assert sorted(stream[:40]) == sorted(stream[40:80]) == list(range(40))
    assert stream[:40] != stream[40:80]
    assert len(stream) == pytest.approx(400, abs=5)


@pytest.mark.parametrize(
    ("n_new", "fraction", "expected"),
    [(100, 0.3, 0.3), (100, None, 0.75), (2, 0.1, 0.1), (100, 0.0, 0.0)],
)
def test_the_replay_fraction_is_realised(n_new, fraction, expected):
    batches = islice(plan_batches(np.full(n_new, 9), np.full(300, 40), 8, fraction, seed=0), 500)
    assert np.mean(np.concatenate(list(batches)) >= n_new) == pytest.approx(expected, abs=0.01)


def test_without_rotation_the_direction_is_torchs_adam():
    generator = torch.Generator().manual_seed(0)
    theirs, ours = torch.nn.Parameter(torch.zeros(2, 3, 4)), torch.zeros(2, 3, 4)
    adam = torch.optim.AdamW([theirs], lr=0.1, betas=soap.BETAS, eps=soap.EPSILON, weight_decay=0)
    moments = soap.Moments(ours, rotate=False)
    for step in range(1, 20):
        theirs.grad = torch.randn(2, 3, 4, generator=generator)
        ours -= 0.1 * moments.direction(theirs.grad, step)
        adam.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_soap_beats_adamw_at_equal_steps(tmp_path):
    config = molecule_file(tmp_path / "a.xyz") | {"train": {"steps": 100}}
    with_soap, with_adamw = (
        row(lab.train(config, f"train.optimizer={name}", out=tmp_path / name))
        for name in ("soap", "adamw")
    )
    assert with_soap["val_force_mae"] < 0.8 * with_adamw["val_force_mae"]


def test_divergence_is_a_message_and_a_failed_row(recipe, tmp_path):
    with pytest.raises(lab.InputError, match=r"lower train\.learning_rate"):
        lab.train(recipe, "train.learning_rate=1e12", out=tmp_path)
    assert row(lab.Results.open(tmp_path))["status"] == "failed"
    assert not (tmp_path / "model").exists()


def test_training_imports_no_ray_and_results_no_torch(trained):
    for code, absent in (
        ("lab.train", "ray"),
        (f"repr(lab.Results.open({str(trained.folder)!r}))", "torch"),
    ):
        subprocess.run(
            [sys.executable, "-c", f"import lab, sys; {code}; sys.exit({absent!r} in sys.modules)"],
            check=True,
        )


def test_weights_on_labels_that_do_not_exist(recipe, relaxations, tmp_path):
    with pytest.raises(lab.InputError, match="No training frame has stress labels"):
        lab.train(recipe, "train.lambda_s=1", out=tmp_path / "run")
    frames = copy.deepcopy(relaxations)
    for atoms in frames:
        del atoms.calc.results["forces"]
    ase.io.write(tmp_path / "energies.xyz", frames)
    recipe["data"]["train"] = tmp_path / "energies.xyz"
    with pytest.raises(lab.InputError, match="No training frame has forces labels"):
        lab.train(recipe, out=tmp_path / "run")
    result = lab.train(recipe, "train.lambda_f=0", out=tmp_path / "run")
    assert row(result)["val_force_mae"] is None
    assert "energy MAE" in repr(result)


def test_a_run_may_share_its_folder_but_overwrites_nothing(recipe, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(lab.InputError, match="n_slabs is 99"):
        lab.train(recipe, "compose.n_slabs=99", out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    (tmp_path / "model").write_text("mine")
    with pytest.raises(lab.InputError, match="holds other files, such as model"):
        lab.train(recipe, out=tmp_path)
    (tmp_path / "model").unlink()
    assert lab.load_model(lab.train(recipe, out=tmp_path))
