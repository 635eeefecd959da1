"""TensorBoard and Optuna read what a sweep leaves; a trial that is far behind is stopped."""

import json
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import lab
from lab.cluster.session import ray_session
from lab.studies.early_stopping import Rival, is_beaten, write_rivals
from lab.training.loop import Progress
from tests.samples import TINY


@pytest.fixture(scope="module")
def config(slab_file):
    return {
        "data": {"train": slab_file, "val": {"fraction": 0.25}},
        "model": TINY,
        "train": {"steps": 60},
        "space": {"train.learning_rate": [0.04, 0.03, 1e-7], "compose.n_slabs": [4, 5]},
        "search": {"stop_early": True},
    }


@pytest.fixture(scope="module")
def swept(config, tmp_path_factory):
    with ray_session(1):
        return lab.sweep(config, out=tmp_path_factory.mktemp("swept"))


def test_tensorboard_has_each_trials_curve_and_settings(swept):
    for row in swept.table.to_dicts():
        (folder,) = swept.folder.glob(
            f"tensorboard/*n_slabs {row['compose.n_slabs']}*{row['trial']}"
        )
        events = EventAccumulator(str(folder)).Reload()
        history = json.loads(Path(row["path"], "trial.json").read_text())["history"]
        assert [(e.step, e.value) for e in events.Scalars("val_force_mae")] == [
            (check["step"], pytest.approx(check["val_force_mae"])) for check in history
        ]
        (content,) = events.PluginTagToContent("hparams").values()
        settings = parse_session_start_info_plugin_data(content).hparams
        assert settings["compose.n_slabs"].number_value == row["compose.n_slabs"]


def test_optuna_has_each_point_of_a_grid(swept):
    storage = JournalStorage(JournalFileBackend(str(swept.folder / "optuna.log")))
    trials = optuna.load_study(study_name=None, storage=storage).trials
    assert [tuple(t.values) for t in trials] == swept.table.select("cost", "val_force_mae").rows()


def test_stopped_trials_stay_off_the_front_and_can_go_on(swept, config):
    assert list(swept.table["status"])[-2:] == ["stopped"] * 2
    assert 1e-7 not in swept.points()["train.learning_rate"] and "stopped early" in repr(swept)
    assert lab.sweep(config, out=swept.folder).table.equals(swept.table)
    whole = lab.sweep(config, "search.stop_early=false", out=swept.folder).table
    assert set(whole["status"]) == {"ok"}
    assert whole["n_new_frames_seen"][-1] > swept.table["n_new_frames_seen"][-1]


def test_only_a_cheaper_trial_of_the_same_seed_stops_another(tmp_path):
    write_rivals(tmp_path, [Rival(seed=0, cost=5.0, errors=[100.0] * 10)])

    def beaten(seed, cost, errors):
        history = [{"val_force_mae": error} for error in errors]
        return is_beaten(tmp_path, seed, cost, Progress(history=history))

    assert beaten(0, 6.0, [900] * 3)
    assert not any(
        beaten(*case)
        for case in (
            (0, 4.0, [900] * 9),
            (1, 6.0, [900] * 9),
            (0, 6.0, [900] * 2),
            (0, 6.0, [105] * 9),
        )
    )
