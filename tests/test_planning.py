"""`lab plan`, on real trials whose errors are replaced by a known law, and the law's own fit."""

import json
import shutil

import ase.io
import numpy as np
import polars as pl
import pytest

import lab
from lab.cost.scaling import Design, ErrorLaw
from lab.files import read_record, write_record
from lab.reporting.results import write_table
from tests.samples import TINY, emt_relaxations


def law(slabs, frames):
    return 10 + 400 / (slabs**0.6 * frames**0.2)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """24 slabs to train on, each with two relaxations of six frames, at 0.01 core-hours a frame."""
    folder = tmp_path_factory.mktemp("planned")
    ase.io.write(folder / "slabs.extxyz", emt_relaxations(30))
    config = {
        "data": {"train": folder / "slabs.extxyz", "val": {"fraction": 0.2, "by": "slab"}},
        "model": TINY,
        "train": {"steps": 2},
        "space": {"compose.n_slabs": [1, 2, 4], "compose.k_frames": [1, 2, 4]},
    }
    results = lab.sweep(config, out=folder / "out")
    errors = law(pl.col("compose.n_slabs"), pl.col("compose.k_frames"))
    write_table(
        results.table.with_columns(val_force_mae=errors, train_force_mae=8.0).to_dicts(),
        results.folder,
    )
    return lab.Results.open(results.folder)


@pytest.fixture
def with_table(swept, tmp_path):
    def changed(table):
        write_table(table.to_dicts(), folder := shutil.copytree(swept.folder, tmp_path / "copy"))
        return folder

    return changed


def test_the_plan_is_the_best_affordable_recipe_and_its_config_runs_at_that_bill(
    swept, cli, tmp_path
):
    plan = json.loads(cli("plan", swept.folder, "--budget", 0.41, "--json").stdout)
    assert plan["recipe"] == {"compose.n_slabs": 20, "compose.k_frames": 1}  # slabs buy more
    assert plan["label_core_hours"] == pytest.approx(20 * 2 * 0.01) and plan["cost"] <= 0.41
    assert plan["force_mae"] == pytest.approx(law(20, 1), rel=0.15)
    assert plan["interval"][0] < law(20, 1) < plan["interval"][1]
    assert plan["extrapolation"]["slabs"] == pytest.approx(5)
    steps = {step["knob"]: step for step in plan["next"]}
    assert steps["compose.k_frames"]["core_hours"] == pytest.approx(0.4)
    assert (
        steps["compose.n_slabs"]["gain_per_core_hour"]
        > steps["compose.k_frames"]["gain_per_core_hour"]
        > 0
    )
    row = lab.train(plan["config"], out=tmp_path / "run").table.row(0, named=True)
    assert row["n_train_slabs"] == 20 and row["cost"] == pytest.approx(plan["cost"], rel=0.01)


def test_a_budget_beyond_the_data_gets_a_recipe_that_runs_and_one_to_label_for(swept, cli):
    plan = lab.plan(swept, budget=3)
    more = plan["with_more_data"]
    assert plan["recipe"]["compose.n_slabs"] == 24 and not plan["lacks"]
    assert more["lacks"] == {"compose.n_slabs": more["recipe"]["compose.n_slabs"] - 24}
    assert more["force_mae"] < plan["force_mae"] and more["cost"] <= 3
    assert "With new labels" in cli("plan", swept.folder, "--budget", 3).stdout


def test_a_target_gets_the_cheapest_way_or_a_refusal(swept):
    plan = lab.plan(swept, target_mae=120)
    assert plan["force_mae"] <= 120 and plan["recipe"]["compose.k_frames"] == 1
    assert plan["recipe"]["compose.n_slabs"] in range(8, 12)  # by the law, 9
    with pytest.raises(lab.InputError, match="No recipe within reach"):
        lab.plan(swept, target_mae=0.1)


def test_the_plan_keeps_to_what_the_other_settings_leave(swept, with_table):
    """A share of the relaxations leaves fewer slabs, and those have only so many frames."""
    folder = with_table(
        swept.table.with_columns(pl.col("n_train_frames").alias("compose.n_frames"))
    )
    study = read_record(folder / "study.json")
    study["config"]["compose"] = {"kinds": {"relaxation": 0.25}}
    study["config"]["space"]["compose.n_frames"] = [2]
    write_record(folder / "study.json", study)
    plan = lab.plan(folder, budget=100)
    (row,) = lab.dry_run(plan["config"]).to_dicts()
    assert "with_more_data" not in plan and plan["recipe"]["compose.n_slabs"] <= 12
    assert row["n_train_frames"] == plan["recipe"]["compose.n_frames"]
    assert row["label_core_hours"] == pytest.approx(plan["label_core_hours"])


def test_new_prices_change_the_plan_without_training(swept, with_table):
    folder = with_table(swept.table.with_columns(train_gpu_hours=0.001))
    cheap, dear = (
        lab.plan(folder, f"cost.core_hours_per_gpu_hour={n}", budget=0.41) for n in (0, 200)
    )
    assert [plan["recipe"]["compose.n_slabs"] for plan in (cheap, dear)] == [20, 10]
    with pytest.raises(lab.InputError, match="only prices"):
        lab.plan(folder, "train.steps=5", budget=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.filter(pl.col("n_train_slabs") < 4, pl.col("compose.k_frames") < 4),
            r"needs 3 values.*'space.compose.n_slabs=\[1, 2, 4\]'",
        ),
        (
            lambda t: t.filter(pl.col("compose.k_frames") == 1),
            r"only 3 trials.*'seeds=\[0, 1, 2\]'",
        ),
        (lambda t: t.tail(1), r"no trial has more data.*space.compose.n_slabs=\[1, 2, 4\]"),
        (
            lambda t: t.with_columns(val_force_mae=100.0 + 9 * (pl.int_range(9) % 2)),
            "no more than its noise",
        ),
        (lambda t: t.with_columns(status=pl.lit("failed")), "No trial"),
    ],
)
def test_results_that_cannot_carry_a_fit_are_refused_with_the_trials_that_would_help(
    change, message, swept, with_table
):
    with pytest.raises(lab.InputError, match=message):
        lab.plan(with_table(change(swept.table)), budget=1)


@pytest.mark.parametrize(
    "goal",
    [
        {},
        {"budget": -1},
        {"budget": float("nan")},
        {"budget": 1, "target_mae": 1},
        {"budget": 1e-4},
    ],
)
def test_goals_that_make_no_sense(goal, swept):
    with pytest.raises(lab.InputError, match=r"budget"):
        lab.plan(swept, **goal)


def test_intervals_cover_noisy_laws_that_the_fit_was_not_told():
    rng, inside = np.random.default_rng(0), []
    sizes, wanted = np.repeat([5.0, 10, 20, 40], 2), np.array([160.0])
    for _ in range(20):
        floor, exponent = rng.uniform(0, 20), rng.uniform(0.2, 0.8)
        errors = (floor + 200 * np.append(sizes, wanted) ** -exponent) * rng.lognormal(0, 0.05, 9)
        fitted = ErrorLaw(
            Design({"frames": sizes}, np.empty((8, 0))), errors[:-1], np.full(8, floor)
        )
        _, low, high = fitted.forecast(Design({"frames": wanted}, np.empty((1, 0))))
        assert high < 2.2 * low
        inside.append(low < errors[-1] < high)
    assert sum(inside) >= 17


def test_a_dry_run_gives_the_bills_of_the_real_one_and_writes_nothing(swept, cli, tmp_path):
    config = swept.study["config"]  # as the report shows it
    trials = lab.dry_run(config, "space.compose.n_slabs=[1, 2, 4, 8]", out=swept.folder)
    assert list(trials["finished"]) == [True] * 9 + [False] * 3
    assert list(trials["label_core_hours"][:9]) == list(swept.table["label_core_hours"])
    (tmp_path / "sweep.yaml").write_text(json.dumps(config))
    assert "9 of 9 trials are to run" in cli("sweep", "sweep.yaml", "--dry-run").stdout
    assert len(list(tmp_path.iterdir())) == 1


def test_a_dry_run_foresees_the_training_bill(trained):
    expected = lab.dry_run(trained.study["config"])["training_core_hours"][0]
    assert 1 / 3 < expected / trained.table["train_core_hours"][0] < 3


def test_a_cap_ends_the_sweep_between_recipes_and_a_higher_one_goes_on(recipe, tmp_path):
    config = recipe | {"space": {"compose.n_slabs": [1, 2, 3]}, "seeds": [0, 1]}
    first = lab.sweep(config, "search.core_hours=1e-9", out=tmp_path)
    assert list(first.table["compose.n_slabs"]) == [1, 1] and "Only 2 of 6" in repr(first)
    assert len(lab.sweep(config, "search.core_hours=1", out=tmp_path).table) == 6
