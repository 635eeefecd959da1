"""Sweeps on a real local Ray."""

import contextlib
import json
import re
import shutil
import signal
import subprocess
import sys
import time

import polars as pl
import pytest

import lab
from lab.config.loading import load_sweep
from lab.studies.searches import OptunaSearch
from tests.samples import TINY


def config_file(folder, slab_file, **sections):
    data = {
        "train": str(slab_file),
        "val": {"fraction": 0.25},
        "test": {"<b>ood": {"fraction": 0.1}},
    }
    config = {"data": data, "model": TINY, "train": {"steps": 10}, **sections}
    (folder / "sweep.yaml").write_text(json.dumps(config))
    return folder / "sweep.yaml"


def finish_times(folder):
    return {
        path.parent.name: path.stat().st_mtime_ns for path in folder.glob("trials/*/trial.json")
    }


@pytest.fixture(scope="module")
def swept(slab_file, tmp_path_factory):
    """From a folder where the user has a `models` package. One learning rate is bound to fail."""
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "models").mkdir()
    (folder / "models" / "__init__.py").write_text("raise SystemExit('the user\\'s own package')")
    space = {"compose.n_slabs": [1, 4], "train.learning_rate": [0.04, 1e12]}
    config = config_file(folder, slab_file, space=space, seeds=[0, 1])
    with contextlib.chdir(folder):
        return config, lab.sweep(config, out="out")


def test_a_row_per_trial_and_failures_do_not_stop_the_rest(swept):
    table = pl.read_parquet(swept[1].folder / "results.parquet")
    ok, failed = table.filter(status="ok"), table.filter(status="failed")
    assert ok.select("compose.n_slabs", "seed", "n_train_slabs").rows() == [
        (1, 0, 1),
        (1, 1, 1),
        (4, 0, 4),
        (4, 1, 4),
    ]
    assert ok["label_core_hours"].to_list() == pytest.approx([0.12, 0.12, 0.48, 0.48])
    assert len(failed) == 4
    assert failed["error"].str.contains("not finite").all()
    for name in ("val", "<b>ood"):
        assert all(
            ok[f"{name}_{metric}"].is_finite().all()
            for metric in ("energy_mae", "energy_mae_per_atom", "force_mae", "force_rmse")
        )


def test_trials_share_their_split_and_nest_their_subsets(swept):
    frames = [
        pl.read_parquet(f"{path}/frames.parquet")
        for path in swept[1].table.filter(status="ok")["path"]
    ]
    assert len({frozenset(each.filter(split="val")["frame_id"]) for each in frames}) == 1
    one, _, four, _ = (set(each.filter(split="train")["frame_id"]) for each in frames)
    assert one < four


def test_a_trial_equals_the_same_recipe_trained_alone(swept, tmp_path):
    config = {
        key: value
        for key, value in json.loads(swept[0].read_text()).items()
        if key not in ("space", "seeds")
    }
    alone = lab.train(
        config, "compose.n_slabs=4", "train.learning_rate=0.04", "seed=1", out=tmp_path
    ).table
    assert (
        alone["val_force_mae"][0]
        == swept[1].table.filter(trial=alone["trial"][0])["val_force_mae"][0]
    )


def test_the_front_the_plot_and_the_page(swept, tmp_path):
    results = lab.Results.open(shutil.copytree(swept[1].folder, tmp_path / "moved"))
    front = results.pareto()
    assert front["cost"].is_sorted()
    assert front["val_force_mae"].is_sorted(descending=True)
    assert set(front["n_seeds"]) == {2}
    assert all(path.startswith(str(tmp_path)) and lab.load_model(path) for path in front["path"])
    assert list(results.plot().data[0].x) == front["cost"].to_list()
    assert "Pareto front" in repr(results)
    assert "<iframe" in results._repr_html_()

    page = (results.folder / "report.html").read_text()
    assert "4 of 8 trials failed" in page
    assert "&lt;b&gt;ood" in page
    assert "<b>ood" not in page
    assert not re.search(r"<(script|link|img)[^>]*(src|href)=\"http", page)


def test_studies_share_a_front_only_on_the_same_validation_frames(swept, trained, tmp_path):
    copy = shutil.copytree(swept[1].folder, tmp_path / "copy")
    assert "All 4 recipes" in lab.report(swept[1], copy, to=tmp_path / "both.html").read_text()
    with pytest.raises(lab.InputError, match="validated on different frames"):
        lab.report(swept[1], trained, to=tmp_path / "never.html")


def test_a_changed_space_runs_only_new_trials_and_prices_run_none(swept, tmp_path):
    folder = shutil.copytree(swept[1].folder, tmp_path / "out")
    before = {key: finish_times(folder)[key] for key in swept[1].table.filter(status="ok")["trial"]}
    changes = "space.compose.n_slabs=[2, 4]", "train.learning_rate=0.04"
    table = lab.sweep(swept[0], *changes, out=folder).table
    assert table["compose.n_slabs"].to_list() == [2, 2, 4, 4]
    after = finish_times(folder)
    assert before.items() <= after.items()
    assert len(after) == 10
    lab.sweep(swept[0], *changes, "cost.core_hours_per_gpu_hour=1", out=folder)
    assert finish_times(folder) == after


def test_a_knob_larger_than_the_data_stops_all_before_any_training(slab_file, tmp_path, cli):
    config = config_file(tmp_path, slab_file, space={"compose.n_slabs": [2, 500]})
    result = cli("sweep", config, "--out", "out", "train.steps=3")
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith(
        "lab: compose.n_slabs is 500, but there are only 5 slabs"
    )
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == [config]


def test_optuna_resumes_and_extends(slab_file, tmp_path):
    space = {"compose.n_slabs": [1, 2, 4], "train.lambda_e": {"loguniform": [1, 100]}}
    config = config_file(
        tmp_path, slab_file, space=space, search={"method": "optuna", "trials": 5}, seeds=[0, 1]
    )
    table = lab.sweep(config, out=tmp_path / "out").table
    assert len(table) == 10
    assert table["train.lambda_e"].n_unique() == 5
    assert table["train.lambda_e"].is_between(1, 100).all()
    before = finish_times(tmp_path / "out")
    assert len(lab.sweep(config, "search.trials=6", out=tmp_path / "out").table) == 12
    assert before.items() < finish_times(tmp_path / "out").items()
    assert len(finish_times(tmp_path / "out")) == 12


def test_optuna_follows_the_errors_and_never_repeats_a_point(tmp_path):
    def points(space, trials):
        config = {
            "data": {"train": "a"},
            "space": space,
            "search": {"method": "optuna", "trials": trials},
        }
        search, seen = OptunaSearch(load_sweep(config, []), tmp_path / f"{trials}.json"), []
        while point := search.ask():
            (value,) = point.values()
            search.tell(point, (1.0, abs(value - 30)))
            seen.append(value)
        return seen

    assert sorted(points({"train.steps": {"randint": [1, 8]}}, 99)) == list(range(1, 9))
    late = points({"train.lambda_e": {"uniform": [0, 100]}}, 40)[20:]
    assert sum(abs(value - 30) < 10 for value in late) >= 8  # blind draws give 4


@pytest.mark.slow
def test_after_kill_9_no_finished_trial_runs_again(slab_file, tmp_path, cli):
    config = config_file(
        tmp_path,
        slab_file,
        train={"steps": 150},
        space={"compose.n_slabs": [1, 2, 3, 4]},
        seeds=[0, 1],
    )
    command, out = ["sweep", str(config), "--out", "out"], tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "lab", *command], cwd=tmp_path) as driver:
        while len(before := finish_times(out)) < 3:
            assert driver.poll() is None
            time.sleep(0.05)
        driver.send_signal(signal.SIGKILL)
    assert len(before) < 8
    assert cli(*command).returncode == 0
    assert before.items() < finish_times(out).items()
    assert lab.Results.open(out).table["status"].to_list() == ["ok"] * 8


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_sweep_talks_to_loopback_only(workers, slab_file, tmp_path):
    """In a network namespace of its own, so that a failure reaches nothing either."""
    if (
        not shutil.which("strace")
        or subprocess.run(["unshare", "-n", "true"], check=False).returncode
    ):
        pytest.skip("needs strace and the right to make a network namespace")
    space = {"compose.n_slabs": [2, 1][: 3 - workers]}
    config = config_file(tmp_path, slab_file, space=space, resources={"workers": workers})
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
    ]
    isolated = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    subprocess.run(
        [*isolated, *trace, sys.executable, "-m", "lab", "sweep", config, "--out", "out"],
        cwd=tmp_path,
        check=True,
    )
    text = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', text))
    assert (
        "127.0.0.1"
        in {address.removeprefix("::ffff:") for address in addresses}
        <= {"127.0.0.1", "::1"}
    )
    assert "htons(53)" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "space"),
    [
        ("slab-cu3m-adsorbml-ft/*_traj/*.traj", {"compose.n_slabs": [2, 12]}),
        ("slab-hea-cheat/traj*/*.traj", {"compose.k_frames": [2, 8]}),
    ],
)
def test_real_trajectories_as_they_were_saved(pattern, space, shared, tmp_path):
    config = {
        "data": {"train": shared / pattern},
        "model": TINY,
        "train": {"steps": 30},
        "space": space,
    }
    table = lab.sweep(config, out=tmp_path).table
    assert table["status"].to_list() == ["ok", "ok"]
    assert table["label_core_hours"][1] > 2 * table["label_core_hours"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "study", ["alloy-slabs", "aqcat25-figure4", "aqcat25-figure6", "aqcat25-table6"]
)
def test_shipped_studies_run(study, tmp_path):
    shorter = ["train.steps=2", "seed=0", *["search.trials=6"] * (study == "alloy-slabs")]
    results = lab.sweep(study, *shorter, out=tmp_path)
    assert set(results.table["status"]) == {"ok"}
    assert len(results.pareto()) > 0
