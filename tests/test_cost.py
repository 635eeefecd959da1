"""Bills and fronts, against cases worked out by hand."""

import numpy as np
import polars as pl
import pytest

from lab.config.cost import CostSettings
from lab.config.loading import load_sweep
from lab.cost.labels import label_core_hours, priced
from lab.cost.pareto import hypervolume, points
from lab.studies.searches import OptunaSearch
from strategies.composition import Knobs, compose
from tests.catalogues import catalogue

POOL = catalogue(2, rattled=5)


def test_a_frame_pays_for_those_before_it():
    assert label_core_hours(POOL, POOL.filter(pl.col("fid") < 3, kind="relaxation"), False) == 6 * 3
    assert (
        label_core_hours(
            POOL.reverse(), POOL.filter(pl.col("fid").is_in([2, 7]), sid="s0Orelaxation"), False
        )
        == 8
    )


def test_rattled_and_standalone_frames_are_paid_singly():
    assert label_core_hours(POOL, POOL.filter(kind="rattled", fid=4), False) == 2
    proposed = catalogue(2, is_standalone=True)
    assert label_core_hours(proposed, proposed.filter(fid=7), False) == 6


def test_an_adsorption_target_pays_for_each_clean_slab_once():
    """Clean slabs that take 75% of the bill at 41 frames take 60.3% at 81."""
    pool = catalogue(4, length=100, rattled=123).with_columns(
        pl.col("kind").replace("rattled", "slab")
    )
    for k, share in ((41, 0.75), (81, 0.603)):
        chosen = compose(pool, Knobs(n_slabs=3, systems_per_slab=1, k_frames=k), 0)
        assert label_core_hours(pool, chosen, False) == 3 * k
        assert 1 - 3 * k / label_core_hours(pool, chosen, True) == pytest.approx(share, abs=5e-4)
    assert label_core_hours(pool, compose(pool, Knobs(kinds={"slab": 1}), 0), True) == len(pool)


def test_a_missing_clean_slab_counts_as_an_average_relaxation():
    assert label_core_hours(POOL, POOL.filter(fid=0, kind="relaxation"), True) == 6 + 2 * 10


def test_the_size_law():
    frames = pl.DataFrame(
        {
            "fidelity": ["a", "a", "a", "b"],
            "n_atoms": [10, 20, 40, 60],
            "core_seconds": [100.0, 800.0, None, None],
            "energy": 0.0,
            "fmax": 1.0,
            "rejected_for": pl.Series([None] * 4, dtype=pl.String),
        }
    )
    result, note = priced(frames, CostSettings())
    assert (result["core_hours"] * 3600).to_list() == pytest.approx([100, 800, 6400, 0.25 * 60**2])
    assert all(
        words in note
        for words in (
            "measured for 2",
            "0.1 core-seconds x atoms^3, fitted",
            "nothing was measured",
        )
    )


def test_the_front_is_over_means_and_marks_ties():
    trials = {
        "cheap": (1, [50, 52]),
        "lucky once": (2, [10, 110]),
        "barely better": (3, [48, 52]),
        "good": (4, [20, 21]),
        "dominated": (5, [40, 41]),
    }
    rows = [
        {
            "knob": name,
            "seed": seed,
            "cost": cost,
            "error": error,
            "status": "ok",
            "path": f"{name}{seed}",
        }
        for name, (cost, errors) in trials.items()
        for seed, error in enumerate(errors)
    ]
    rows.append(
        {"knob": "crashed", "seed": 0, "cost": 0, "error": 0, "status": "failed", "path": ""}
    )
    result = points(pl.DataFrame(rows), ["knob"], "cost", "error")
    assert result.filter("on_front").select("knob", "error", "tied").rows() == [
        ("cheap", 51, False),
        ("barely better", 50, True),
        ("good", 20.5, False),
    ]
    assert result["tied"].to_list() == [False, True, True, False, False]
    assert result["error_sem"][0] == pytest.approx(1)


def table_of(trials):
    """From each recipe's cost and its seeds' errors."""
    return pl.DataFrame(
        {"knob": place, "seed": seed, "cost": cost, "error": error, "status": "ok", "path": ""}
        for place, (cost, errors) in enumerate(trials)
        for seed, error in enumerate(errors)
    )


def test_the_knee_and_how_often_each_point_stays():
    """The third beats the second unless it draws its worse seed twice, one time in four."""
    table = table_of(
        [(1.0, [100.0] * 2), (2.0, [20.0] * 2), (4.0, [10.0, 25.0]), (99.0, [9.0] * 2)]
    )
    result = points(table, ["knob"], "cost", "error")
    assert list(result["knee"]) == [False, True, False, False]
    assert list(result["front_share"]) == pytest.approx([1, 1, 0.75, 1], abs=0.06)


def test_a_recipe_with_a_stopped_seed_is_no_point():
    table = table_of([(1.0, [9.0, 9.0]), (2.0, [1.0, 50.0])]).with_columns(
        status=pl.Series(["ok", "ok", "ok", "stopped"])
    )
    assert list(points(table, ["knob"], "cost", "error")["knob"]) == [0]


def test_hypervolume_by_hand_on_log_axes_and_with_negative_errors():
    expected = (0.5 * 0.1 + 0.5 * 0.6 + 0.1 * 1.1) / 1.1**2
    for errors in ([100.0, 10, 1], [5.0, 0, -5]):
        front = np.column_stack([[1.0, 10, 100], errors])
        assert hypervolume(front, front) == pytest.approx(expected)


def test_a_search_that_knows_the_bills_finds_the_front_sooner_than_chance(tmp_path):
    space = {
        "compose.n_slabs": [1, 2, 4, 8, 16, 32],
        "compose.k_frames": [1, 2, 4, 8, 16],
        "train.lambda_e": [1, 10, 100],
    }
    config = {"data": {"train": "a"}, "space": space, "search": {"method": "optuna", "trials": 18}}
    config = load_sweep(config, [])

    def outcome(point):
        slabs, k, weight = (point[key] for key in space)
        return slabs * k + 0.1, 100 * slabs**-0.5 * k**-0.1 * (1 + np.log10(weight / 10) ** 2 / 3)

    search, found = OptunaSearch(config, tmp_path / "j", lambda p: outcome(p)[0] - 0.1), []
    while point := search.ask():
        search.tell(point, outcome(point))
        found.append(outcome(point))
    grid = np.array(list(map(outcome, config.grid())))
    chance = [hypervolume(np.random.default_rng(n).permutation(grid)[:18], grid) for n in range(9)]
    assert hypervolume(np.array(found), grid) > max(*chance, 0.95 * hypervolume(grid, grid))
