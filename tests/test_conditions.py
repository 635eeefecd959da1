"""Fidelity, spin treatment, charge and spin: in training and in prediction."""

import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import molecule

import lab
from lab.data.store import Store
from models.condition import Condition
from models.domain import Domain
from tests.samples import TINY, labelled, random_model


def waters(stiffness, offset, seeds=range(30), **info):
    """The same geometries, on a surface that is scaled and shifted."""
    frames = []
    for seed in seeds:
        atoms = molecule("H2O")
        atoms.rattle(0.04, seed=seed)
        frames.append(labelled(atoms, sid=f"w{seed}", **info))
        results = frames[-1].calc.results
        results.update(
            energy=stiffness * results["energy"] + offset, forces=stiffness * results["forces"]
        )
    return frames


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"fidelity": "scan"}, {"fidelity": "pbe"}),
        ({"is_low_fi": False}, {"is_low_fi": True}),
        ({"is_spin_off": False}, {"is_spin_off": True}),
        ({"charge": 0, "spin": 1}, {"charge": 0, "spin": 3}),
        ({"charge": 0}, {"charge": 1}),
    ],
)
def test_two_surfaces_are_not_averaged_by_default(first, second, tmp_path):
    ase.io.write(tmp_path / "a.xyz", waters(1, 0, **first) + waters(-1, 0, **second))
    config = {"data": {"train": tmp_path / "a.xyz"}, "model": TINY, "train": {"steps": 160}}
    result = lab.train(config, out=tmp_path / "auto")
    scores = result.table.row(0, named=True)
    assert scores["conditioning"] == "input"
    assert scores["val_force_mae"] < 0.5 * scores["val_force_mae_zero"]  # one surface gives 1

    atoms = waters(1, 0, [99], **first)[0]
    atoms.calc = lab.calculator(result)
    forces = atoms.get_forces()
    atoms.info.update(second)  # with no move, which is all that ASE watches for
    assert np.vdot(forces, atoms.get_forces()) < 0


def test_without_conditioning_they_are(tmp_path):
    ase.io.write(tmp_path / "a.xyz", waters(1, 0, spin=1) + waters(-1, 0, spin=3))
    config = {
        "data": {"train": tmp_path / "a.xyz"},
        "model": TINY | {"conditioning": "none"},
        "train": {"steps": 40},
    }
    scores = lab.train(config, out=tmp_path / "run").table.row(0, named=True)
    assert scores["val_force_mae"] >= 0.999 * scores["val_force_mae_zero"]


def test_unnamed_replay_data_gets_references_of_its_own(tmp_path):
    ase.io.write(tmp_path / "new.xyz", waters(1, 0))
    ase.io.write(tmp_path / "old.xyz", waters(1, -500, range(100, 160)))
    data = {"train": tmp_path / "new.xyz", "replay": tmp_path / "old.xyz"}
    config = {
        "data": data,
        "compose": {"replay_size": 40},
        "model": TINY,
        "train": {"steps": 40, "replay_fraction": 0.25},
    }
    result = lab.train(config, out=tmp_path / "run")
    assert result.table.select("n_replay_frames", "n_replay_frames_seen", "n_new_frames_seen").row(
        0
    ) == (40, 40, 120)
    new, old = (
        lab.predict(result, [molecule("H2O")], fidelity=name)[0] for name in (None, "replay")
    )
    assert new - old == pytest.approx(500, abs=0.5)
    assert result.table["val_energy_mae"][0] < 500


def test_defaults_follow_the_training_data():
    iron, platinum, oxygen = 26, 78, 8
    seen = {
        Condition("low", True): frozenset({iron, platinum, oxygen}),
        Condition("high", False): frozenset({iron, platinum, oxygen}),
        Condition("high", True): frozenset({platinum, oxygen}),
    }
    domain = Domain((oxygen, iron, platinum), seen, "high")
    assert domain.complete(Condition(), [iron, platinum]) == Condition("high", False)
    assert domain.complete(Condition(), [oxygen, platinum]) == Condition("high", True)
    assert domain.complete(Condition("low"), [iron]) == Condition("low", True)
    assert domain.complete(Condition(spin=1), [iron]).spin is None


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"fidelity": "ccsd"}, "never saw fidelity=ccsd; it knows high"),
        ({"charge": 2}, "never saw charge=2"),
        ({"spin": 3}, "never saw spin=3"),
        ({"spin": 2}, "10 electrons, which cannot have spin=2"),
        ({"charge": 0.5}, "charge=0.5"),
        ({"is_spin_off": True}, "never saw is_spin_off=True"),
    ],
)
def test_conditions_that_are_unseen_or_impossible(info, message):
    model, atoms = (
        random_model(conditions=(Condition("high", False, 0, 1),), max_ell=1),
        molecule("H2O"),
    )
    assert np.isfinite(lab.predict(model, [atoms])[0])
    atoms.info.update(info)
    with pytest.raises(lab.InputError, match=message):
        lab.predict(model, [atoms])


def test_unnamed_data_beside_named_data_is_a_fidelity_of_its_own(tmp_path):
    ase.io.write(tmp_path / "few.xyz", waters(1, 0, range(10)))
    ase.io.write(tmp_path / "many.xyz", waters(1, -500, range(100, 140), fidelity="xtb"))
    config = {
        "data": {"train": [tmp_path / "few.xyz", tmp_path / "many.xyz"]},
        "model": TINY,
        "train": {"steps": 30},
    }
    result = lab.train(config, out=tmp_path / "run")
    first_listed, other = (
        lab.predict(result, [molecule("H2O")], fidelity=name)[0] for name in (None, "xtb")
    )
    assert first_listed - other == pytest.approx(500, abs=1)


def test_pretraining_tells_spin_states_apart(tmp_path):
    ase.io.write(tmp_path / "new.xyz", waters(1, 0, spin=1))
    ase.io.write(
        tmp_path / "old.xyz",
        waters(1, 0, range(50, 60), spin=1) + waters(-1, 0, range(50, 60), spin=3),
    )
    data = {"train": tmp_path / "new.xyz", "replay": tmp_path / "old.xyz"}
    result = lab.train(
        {"data": data, "init": "pretrain", "model": TINY, "train": {"steps": 1}},
        out=tmp_path / "run",
    )
    assert result.table["conditioning"][0] == "input"


def test_gaps_between_states_are_predicted_and_survive_fine_tuning(tmp_path, caplog):
    ase.io.write(
        tmp_path / "a.xyz", waters(1, 0, charge=0, spin=1) + waters(1, 12, charge=1, spin=2)
    )
    config = {"data": {"train": tmp_path / "a.xyz"}, "model": TINY, "train": {"steps": 30}}
    base = lab.train(config, out=tmp_path / "base")
    tuned = lab.train(config, {"init": base, "train.steps": 0}, out=tmp_path / "tuned")
    pair = waters(1, 0, [99]) + waters(1, 0, [99], charge=1)
    for model in (base, tuned):
        assert np.diff(lab.predict(model, pair)[0]) == pytest.approx(12, abs=0.1)

    exported = lab.export(base, tmp_path / "cation.model", charge=1, spin=2)
    constant = float(re.search(r"add (\S+) eV to each energy", caplog.text)[1])
    assert lab.predict(exported, pair[:1])[0] + constant == pytest.approx(
        lab.predict(base, pair[1:])[0], abs=1e-3
    )


def test_corrected_replay_serves_as_the_new_fidelity(tmp_path):
    ase.io.write(tmp_path / "new.xyz", waters(1, 0, range(8)))
    ase.io.write(tmp_path / "old.xyz", waters(0.9, -500, range(40)))
    data = {"train": tmp_path / "new.xyz", "replay": tmp_path / "old.xyz"}
    config = {
        "data": data,
        "compose": {"replay_size": "all"},
        "model": TINY,
        "train": {"steps": 0, "correction_steps": 150},
    }
    result = lab.train(config, out=tmp_path / "run").table.row(0, named=True)
    assert lab.load_model(result["path"]).domain.fidelities == ["default"]
    assert result["train_core_hours"] > 0
    stores = [Store(path) for path in Path(result["path"], "correction").glob("*.lab")]
    corrected = list(max(stores, key=lambda store: len(store.catalogue)))
    assert len(corrected) == result["n_replay_frames"] == 39
    for frame in corrected:
        (truth,) = waters(1, 0, [int(frame.info["sid"][1:])])
        assert frame.energy == pytest.approx(truth.get_potential_energy(), abs=0.2)
        assert (
            np.abs(frame.forces - truth.get_forces()).mean()
            < 0.05 * np.abs(truth.get_forces()).mean()
        )

    ase.io.write(tmp_path / "old.xyz", waters(0.9, -500, range(50, 60)))
    with pytest.raises(lab.InputError, match="also labels some of the training structures"):
        lab.train(config, out=tmp_path / "unpaired")
