"""`lab campaign`: the loop, its bill and budget, and going on after any interruption."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter

import ase.io
import numpy as np
import polars as pl
import pytest

import lab
from lab.cluster.session import ray_session
from lab.config.campaign import Stop, load_campaign
from lab.config.reading import SHIPPED
from lab.data.store import Store
from lab.oracles.registry import ORACLES
from lab.reporting.campaigns import cost_to_reach
from lab.studies.campaigns import labeller
from lab.studies.campaigns.loop import goal_reached
from lab.studies.campaigns.setting import Plan
from tests.oracles import Queued
from tests.samples import ROOT, TINY

QUICK = {
    "oracle": "emt",
    "systems": {"alloy": ["Cu", "Ag"], "size": [2, 2, 2], "count": 2, "adsorbates": "Au"},
    "samplers": [{"md": {"temperature": 600, "timestep": 4, "steps": 12, "every": 2}}, "rattle"],
    "select": {"per_round": 4},
    "yardstick": {"frames": 4},
    "stability": {"steps": 2, "walkers": 1},
    "model": TINY,
    "train": {"steps": 5},
    "stop": {"rounds": 1},
}


@pytest.fixture(scope="module", autouse=True)
def one_ray():
    with ray_session(2):
        yield


@pytest.fixture
def run(tmp_path):
    def campaign(*overrides, **changes):
        return lab.campaign({**QUICK, **changes}, *overrides, out=tmp_path / "out")

    return campaign


@pytest.fixture
def burning(tmp_path):
    return lambda **own: {
        "name": "tests.oracles:Burning",
        "parameters": {"log": str(tmp_path / "calls"), **own},
    }


def calls(tmp_path):
    return Counter((tmp_path / "calls").read_text().split()[1::2])


def trained_on(row):
    return pl.read_parquet(f"{row['path']}/frames.parquet").filter(split="train")


def test_rounds_are_rows_with_a_cumulative_bill_beside_a_paired_random_arm(run, tmp_path):
    samplers = [{"md": {**QUICK["samplers"][0]["md"], "bias": 0.05}}, "rattle"]
    results = run("stop.rounds=2", "train.steps=40", baseline="random", samplers=samplers)
    active, random = (results.table.filter(arm=arm) for arm in ("active", "random"))
    assert list(active["round"]) == list(random["round"]) == [0, 1, 2]
    assert list(active["n_train_frames"]) == list(random["n_train_frames"]) == [4, 8, 12]
    assert active["trial"][0] == random["trial"][0] and active["trial"][1] != random["trial"][1]
    assert active["val_force_mae"][-1] < active["val_force_mae"][0]
    assert active["new_force_mae"].null_count() == 1 and results.knobs == ["round", "arm"]
    parts = [f"{part}_core_hours" for part in ("label", "train", "sampling", "selection")]
    np.testing.assert_allclose(active["cost"], active[parts].sum_horizontal())
    assert all((active[part].diff().drop_nulls() > 0).all() for part in parts)

    store, yardstick = (Store(results.folder / name).catalogue for name in ("store", "yardstick"))
    own = store.join(trained_on(active.row(-1, named=True)), ["sid", "fid"], "semi")
    assert active["label_core_hours"][-1] == pytest.approx(own["core_seconds"].sum() / 3600)
    assert len(store.join(yardstick, "geometry")) == 0
    score = lab.eval(results, results.folder / "yardstick")
    assert score["force_mae"] == pytest.approx(active["val_force_mae"][-1])
    page = (results.folder / "report.html").read_text()
    assert "Against random selection" in page and "all rounds are done" in page

    # A sweep on the same validation frames shares the front.
    data = {"train": results.folder / "store", "val": results.folder / "yardstick"}
    other = lab.train({"data": data, "model": TINY, "train": {"steps": 5}}, out=tmp_path / "other")
    without = run("stop.rounds=2", "train.steps=40", samplers=samplers)
    assert without.study["spent_core_hours"] == pytest.approx(results.study["spent_core_hours"])
    assert "Learning curves" in lab.report(results, other, to=tmp_path / "both.html").read_text()


def test_the_same_command_buys_nothing_more_and_more_rounds_extend(run, burning, tmp_path):
    first = run(oracle=burning(), potential="emt").table
    assert run(oracle=burning(), potential="emt").table.equals(first)
    longer = run("stop.rounds=2", "train.steps=6", oracle=burning(), potential="emt")
    assert longer.table.head(2).equals(first) and list(longer.table["train.steps"]) == [5, 5, 6]
    assert "Round 1 was begun with other settings of train." in repr(longer)
    assert list(calls(tmp_path).values()) == [1] * 16
    for change in ("seed=1", "model.channels=4", "yardstick.frames=5", "systems.count=3"):
        with pytest.raises(lab.InputError, match="holds a campaign with another"):
            run(change, oracle=burning(), potential="emt")
    with pytest.raises(lab.InputError, match="holds a campaign"):
        lab.train({"data": {"train": longer.folder / "store"}}, out=longer.folder)


def test_no_label_is_started_that_the_budget_cannot_cover(run, burning):
    budget = 6 / 3600
    results = run(
        "select.per_round=50",
        "select.first_round=3",
        "samplers.1.rattle.count=30",
        oracle=burning(cpu=0.3),
        stop={"core_hours": budget},
        samplers=[QUICK["samplers"][0], {"rattle": {}}],
    )
    assert results.study["ended_by"] == "budget" and "budget" in repr(results)
    paid = [
        Store(results.folder / name).catalogue["core_seconds"] for name in ("store", "yardstick")
    ]
    assert 0.4 * budget < sum(map(sum, paid)) / 3600 <= budget


def test_it_starts_from_unnamed_data_and_rattles_what_that_lacks(run, slab_file, tmp_path):
    systems = [QUICK["systems"], {**QUICK["systems"], "adsorbates": "Al"}]
    target = lab.propose({"systems": systems}, to=tmp_path / "target.extxyz")
    data = {"train": slab_file, "val": {"fraction": 0.25}}
    results = run({"select.target": target}, data=data, systems=systems)
    assert list(results.table["n_train_frames"]) == [72, 76]
    last = trained_on(results.table.row(-1, named=True))
    assert set(last["fidelity"]) == {"emt"}
    assert 13 in lab.load_model(results).domain.trained_elements


def test_data_of_another_theory_is_not_mixed_with_the_oracles(run, relaxations, tmp_path):
    other = ase.io.read(
        ase.io.write(tmp_path / "x.traj", relaxations[:12]) or tmp_path / "x.traj", ":"
    )
    for atoms in other:
        atoms.calc.results["energy"] += 1
    ase.io.write(tmp_path / "other.extxyz", other)
    domain = lab.load_model(run(data={"train": tmp_path / "other.extxyz"})).domain
    assert (set(domain.fidelities), domain.default_fidelity) == ({"default", "emt"}, "emt")


def test_a_pretrained_model_proposes_at_once_and_cheap_labels_are_kept_apart(run, trained):
    cheap = {"oracle": str(trained.folder), "per_round": 6}
    results = run(
        init=trained.folder,
        model={},
        cheap=cheap,
        select={"method": "committee", "per_round": 4, "committee_size": 2},
    )
    assert results.table["n_cheap_frames"].to_list() == [6, 12]
    assert results.table["new_force_mae"].null_count() == 0
    assert results.table["val_force_mae_start"].n_unique() == 1
    assert lab.load_model(results).domain.default_fidelity == "emt"
    assert len(list(results.folder.glob("trials/*/model"))) == 4
    with pytest.raises(lab.InputError, match="another `cheap`"):
        run(init=trained.folder, model={})


def test_a_pool_is_used_up_and_never_gives_a_held_out_frame(run, relaxations, slab_file, tmp_path):
    ase.io.write(tmp_path / "pool.extxyz", relaxations[:12])
    ase.io.write(tmp_path / "val.extxyz", relaxations[9:12])
    results = run(
        oracle={"name": "pool", "data": slab_file},
        systems={"file": tmp_path / "pool.extxyz"},
        samplers=[],
        data={"val": tmp_path / "val.extxyz"},
        stop={"rounds": 9},
    )
    assert results.study["ended_by"] == "candidates"
    assert results.table["label_core_hours"].to_list() == pytest.approx([0.04, 0.08, 0.09])


def test_exclusions_last_and_rejected_labels_join_them_and_are_billed(run):
    oracle = {"name": "emt", "filters": {"force": 2.5}}
    results = run("systems.count=3", oracle=oracle, exclude="nothing")
    store = Store(results.folder / "store").catalogue
    listed = (results.folder / "excluded.txt").read_text()
    rejected = store["rejected_for"].count()
    assert 0 < rejected == results.table["n_rejected_labels"][-1] == len(listed.splitlines()) - 1
    assert results.table["label_core_hours"][-1] == pytest.approx(
        store["core_seconds"].sum() / 3600
    )
    *barred, allowed = store["slab_id"].unique().sort()
    (results.folder / "excluded.txt").write_text("\ufeff" + "\r\n".join(barred) + "\r\n" + listed)
    run("systems.count=3", "stop.rounds=2", oracle=oracle)
    assert set(Store(results.folder / "store").catalogue[len(store) :]["slab_id"]) == {allowed}


def test_a_users_own_queue(run, monkeypatch):
    monkeypatch.setitem(ORACLES, "queued", Queued)
    settings = {"oracle": "queued", "stop": {"core_hours": 100, "rounds": 1}}

    def again(finish=slice(None)):
        for folder in (results.folder / "awaiting.txt").read_text().split()[finish]:
            Queued.finish(folder)
        return run("cost.label_seconds=40", **settings)

    results = run("cost.label_seconds=40", **settings)
    assert "awaiting labels" in repr(results) and results.study["awaited"] == 8
    assert results.study["spent_core_hours"] == pytest.approx(8 * 40 * 81 / 3600, abs=0.01)
    results = again(slice(5))
    assert (len(results.table), results.study["awaited"]) == (0, 3)
    results = again(slice(2))  # the last one is late, and joins the next round
    assert (list(results.table["n_train_frames"]), results.study["awaited"]) == ([3], 5)
    results = again()
    assert list(results.table["label_core_hours"]) == [3, 8]
    assert results.study["ended_by"] == "rounds" and not (results.folder / "awaiting.txt").exists()


def test_a_queues_budget_goes_by_the_measured_price_and_late_labels_are_used(run, monkeypatch):
    monkeypatch.setitem(ORACLES, "queued", Queued)
    settings = {"oracle": "queued", "stop": {"core_hours": 14.5}}
    results = run(**settings)
    assert "a guess" in repr(results)
    with pytest.raises(lab.InputError, match="another `seed`"):
        run("seed=1", **settings)
    for _ in range(8):
        if results.study["awaited"]:
            for folder in (results.folder / "awaiting.txt").read_text().split()[-3:]:
                Queued.finish(folder)
            results = run(**settings)
    assert (results.study["ended_by"], results.study["awaited"]) == ("budget", 0)
    assert results.table["n_train_frames"][-1] == 10 and results.study["spent_core_hours"] < 14.5


def test_the_yardstick_shares_no_relaxation_with_training(run):
    folder = run("stop.rounds=0", potential="emt", samplers={"relax": {"steps": 8}}).folder
    config = {"potential": "emt", "systems": QUICK["systems"], "samplers": "relax"}
    walked = ase.io.read(lab.propose(config, to=folder.with_name("walks.extxyz")), ":")

    def nearest(store):
        frames = Store(folder / store)
        return [min(np.abs(f.positions - a.positions).max() for a in walked) for f in frames]

    assert max(nearest("store")) < 1e-6 and min(nearest("yardstick")) > 1e-3


def test_a_round_of_failures_is_named_and_can_be_tried_again(run, burning, slab_file):
    settings = {"data": {"val": slab_file}, "stop": {"rounds": 0}, "select": {"per_round": 2}}
    with pytest.raises(lab.InputError, match=r"time limit.*retry_failed"):
        run("oracle.time_limit=0.1", oracle=burning(cpu=0.3), **settings)
    table = run("oracle.retry_failed=true", oracle=burning(cpu=0.3), **settings).table
    assert list(table["n_train_frames"]) == [2]


def test_a_slow_label_joins_a_later_round(run, burning, tmp_path, monkeypatch):
    monkeypatch.setattr(labeller, "LEAST_PATIENCE", 2.0)

    def release():
        while not (tmp_path / "out/rounds/active/1/round.json").exists():
            time.sleep(0.05)
        (tmp_path / "go").touch()

    threading.Thread(target=release, daemon=True).start()
    results = run(oracle={**burning(slow=6), "time_limit": 120})
    assert list(results.table["n_train_frames"]) == [3, 8]
    again = run(oracle={**burning(slow=6), "time_limit": 120})
    assert again.study["spent_core_hours"] == pytest.approx(results.study["spent_core_hours"])


def test_a_broken_oracle_is_named_and_the_mended_command_runs(run):
    with pytest.raises(lab.InputError, match="gave no label"):
        run(oracle={"name": "tests.oracles:Moody", "parameters": {"log": "/no/such/folder/log"}})
    assert len(run().table) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.val={fraction: 0.2}", "no data.train to split"),
        ("samplers=[]", "Set data.val"),
        ("oracle.follow=relax", "Remove `follow`"),
        ("select.method=best", "not a selector"),
        ("systems.adsorbates=Fe", "Fe"),
        ("data.test=absent.xyz", "no such file"),
        ("stop.round=3", "Did you mean 'rounds'"),
    ],
)
def test_a_bad_config_leaves_nothing(change, message, run, tmp_path):
    with pytest.raises(lab.InputError, match=message):
        run(change)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("stop", "errors", "reason"),
    [
        ({"force_mae": 30}, [50, 29], "target"),
        ({"force_mae": 30}, [50, 40, 41, 42], None),
        ({"force_mae": 30}, [50, 40, 41, 42, 39.5], "plateau"),
        ({"rounds": 5}, [50, 40, 41, 42, 39.5], None),
        ({}, [9, 8, 7, 6, 5, 4], "rounds"),
    ],
)
def test_stop_rules(stop, errors, reason):
    assert goal_reached(Stop(**stop), [{"val_force_mae": error} for error in errors]) == reason


def test_separate_campaigns_with_one_yardstick_share_a_front(run, tmp_path):
    other = lab.campaign(QUICK, "stop.rounds=0", "seed=1", out=tmp_path / "other")
    assert len(lab.Results.join(run("stop.rounds=0"), other).points()) == 2


def test_the_saving_is_read_off_a_power_law_and_never_extrapolated():
    costs = np.array([1.0, 4.0, 16.0])
    assert cost_to_reach(costs, costs**-0.5, 1 / 3) == pytest.approx(9)
    assert cost_to_reach(costs, costs**-0.5, 0.2) is None


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("campaigns/*.yaml")), ids=lambda p: p.stem)
def test_shipped_campaigns_have_an_end_and_systems_that_their_oracle_takes(path):
    config = load_campaign(path.stem, ())
    if path.stem in ("gpaw", "pyscf"):
        pytest.importorskip(path.stem)
    assert Plan.of(config).systems and (config.stop.rounds or config.stop.core_hours)


@pytest.mark.slow
def test_tune_sweeps_campaigns_and_shared_labels_are_paid_once(burning, tmp_path):
    space = {"select.method": ["lcmd", "random"]}
    config = {**QUICK, "oracle": burning(), "potential": "emt", "space": space, "seeds": [0, 1]}
    results = lab.sweep(config, out=tmp_path / "out")
    assert len(results.table) == 8 and results.knobs == ["select.method", "round"]
    assert set(results.points()["n_seeds"]) == {2}
    assert set(calls(tmp_path).values()) == {1} and len(calls(tmp_path)) <= 4 + 2 * 12


@pytest.mark.slow
@pytest.mark.parametrize(
    "victim",
    [
        "picking.sampled",
        "picking.Chooser.choose",
        "labeller.Labeller._receive",
        "fitting.run_trials",
    ],
)
def test_kill_9_in_each_stage_loses_no_label(victim, burning, tmp_path):
    config, out = {**QUICK, "oracle": burning(), "resources": {"cores": 1}}, tmp_path / "out"
    owner, _, name = victim.rpartition(".")
    script = f"""
import json, os, sys, lab
from lab.studies.campaigns import fitting, labeller, picking
real = {victim}
def dying(*arguments):
    result = real(*arguments)
    if os.path.exists(f := "{out}/rounds/active/0/round.json") and json.load(open(f))["row"]:
        os.kill(os.getpid(), 9)
    return result
setattr({owner}, "{name}", dying)
lab.campaign(json.loads(sys.argv[1]), out="{out}")
"""
    killed = subprocess.run(
        [sys.executable, "-c", script, json.dumps(config)], cwd=ROOT, check=False
    )
    assert killed.returncode == -9
    time.sleep(3)
    saved = {f.info["label_key"] for name in ("store", "yardstick") for f in Store(out / name)}
    assert len(saved) >= 8 and len(set(calls(tmp_path)) - saved) <= 2
    table = lab.campaign(config, out=out).table
    assert list(table["n_train_frames"]) == [4, 8] and len(calls(tmp_path)) == 12
    assert {calls(tmp_path)[key] for key in saved} == {1}
    undisturbed = lab.campaign(config, out=tmp_path / "undisturbed").table
    assert list(table["val_force_mae"]) == pytest.approx(list(undisturbed["val_force_mae"]))
