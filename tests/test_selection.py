"""`lab select`, the posterior behind it, and the error bars and bias that it gives."""

from collections import Counter

import ase.io
import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import lab
from lab.cli.main import main
from lab.cluster.site import HERE
from lab.data.dataset import opened
from lab.evaluation.uncertainty import bias_for
from models.posterior import Posterior, Sketch, observations
from models.potential import Sum
from strategies.effort import efforts
from strategies.selection.information import information
from strategies.selection.pool import Pool
from strategies.selection.registry import SELECTORS
from tests.samples import TINY, batch_of, labelled

COVERING = "information", "lcmd", "farthest", "direct"


def rattled(atoms, sigma, seed, **info):
    atoms = atoms.copy()
    atoms.rattle(sigma, seed=seed)
    return labelled(atoms, **{"sid": f"r{seed}", **info})


@pytest.fixture
def picked(trained, tmp_path):
    def pick(pool, n, model=trained, **options):
        for name, frames in {"pool": pool, **options}.items():
            if isinstance(frames, list):
                ase.io.write(path := tmp_path / f"{name}.extxyz", frames)
                options[name] = path
        path = lab.select(options.pop("pool"), model, n, tmp_path / "picks.extxyz", **options)
        return ase.io.read(path, ":")

    return pick


@pytest.fixture(scope="module")
def lopsided(relaxations):
    """Thirty near copies of one structure, and three each of three others."""
    kinds = [0] * 30 + [6, 12, 30] * 3
    return [rattled(relaxations[k], 0.002, i, of=k) for i, k in enumerate(kinds)]


@given(st.integers(0, 10**6))
def test_the_posterior_is_that_of_bayesian_linear_regression(seed):
    rows = torch.tensor(np.random.default_rng(seed).normal(size=(30, 8)))
    posterior = Posterior(torch.eye(8).double())
    posterior.observe(rows[:3])
    posterior.observe(rows[3:])
    np.testing.assert_allclose(
        posterior.covariance, np.linalg.inv(np.eye(8) + (rows.T @ rows).numpy()), atol=1e-10
    )


@given(st.integers(0, 10**6))
def test_each_greedy_pick_is_the_best_for_its_cost_by_brute_force(seed):
    generator = torch.Generator().manual_seed(seed)
    codes = torch.randn(12, 3, 4, generator=generator)
    numbers = torch.randint(0, 3, (12, 3), generator=generator)
    sketch = Sketch.fit(codes.flatten(0, 1), numbers.flatten(), 16)
    rows, costs = sketch.rows(codes, numbers), 1 + torch.rand(12, generator=generator)
    target = rows.flatten(0, 1).T @ rows.flatten(0, 1)
    pool = Pool(
        sketch, codes, numbers, None, None, costs, None, Posterior(torch.eye(16).double()), target
    )

    def variance(places):
        seen = observations(rows[places]).flatten(0, 1).double()
        return (target.double() @ torch.linalg.inv(torch.eye(16) + seen.T @ seen)).trace()

    picks = list(information(pool, 4, np.random.default_rng(0)))
    for turn, pick in enumerate(picks):
        before, rest = picks[:turn], set(range(12)) - set(picks[:turn])
        gains = {i: float(variance(before) - variance([*before, i])) / costs[i] for i in rest}
        assert gains[pick] >= 0.999 * max(gains.values())


@pytest.mark.parametrize("method", SELECTORS)
def test_picks_are_distinct_new_and_blind_to_labels(
    method, picked, relaxations, trained, recipe, tmp_path
):
    models = [trained, lab.train(recipe, out=tmp_path / "m")] if method == "committee" else trained
    known, pool = relaxations[:20], relaxations[:30] + relaxations[25:30]
    picks = picked(pool, 10, models, method=method, labelled=known)
    ids = [(atoms.info["sid"], atoms.info["fid"]) for atoms in picks]
    assert sorted(ids) == sorted((a.info["sid"], a.info["fid"]) for a in relaxations[20:30])
    assert all("forces" in atoms.calc.results for atoms in picks)
    bare = picked([atoms.copy() for atoms in pool], 10, models, method=method, labelled=known)
    assert [(atoms.info["sid"], atoms.info["fid"]) for atoms in bare] == ids


@pytest.mark.parametrize("method", COVERING)
def test_a_batch_covers_a_lopsided_pool_and_passes_over_what_is_labelled(method, picked, lopsided):
    assert {atoms.info["of"] for atoms in picked(lopsided, 4, method=method)} == {0, 6, 12, 30}
    picks = picked(lopsided, 2, method=method, labelled=[lopsided[0], lopsided[30]])
    assert {atoms.info["of"] for atoms in picks} == {12, 30}


def test_a_target_draws_the_picks_to_its_like(picked, lopsided, relaxations):
    for kind in (6, 12):
        assert picked(lopsided, 1, target=[relaxations[kind]])[0].info["of"] == kind


def test_under_a_budget_a_supercell_is_not_worth_its_cost(picked, relaxations):
    pool = [rattled(relaxations[0] * (1 + i % 2, 1, 1), 0.1, i) for i in range(20)]
    assert Counter(map(len, picked(pool, 4)))[18] >= 3
    hours = 4.5 * 0.25 * 9**2 / 3600
    assert list(map(len, picked(pool, 8, core_hours=hours))) == [9] * 4


def test_the_adsorbate_of_a_large_slab_is_seen(picked, relaxations):
    slab = relaxations[0][:-1] * (4, 4, 1)
    pool = [slab + relaxations[k][-1:] for k in (0, 0, 0, 6, 0)]
    pool = [rattled(atoms, 0.001, i) for i, atoms in enumerate(pool)]
    assert "Pt" in picked(pool[1:], 1, labelled=pool[:1])[0].symbols


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-n", "1000"], "only 96 distinct"),
        (["-n", "0"], "greater than or equal to 1"),
        (["-n", "2", "--method", "best"], "not a selector"),
        (["-n", "2", "--method", "committee"], "several models"),
        (["-n", "2", "--core-hours", "1e-9"], "do not cover"),
    ],
)
def test_bad_requests_are_named(words, message, trained, slab_file, tmp_path, capsys):
    command = ["select", str(slab_file), "--model", str(trained.folder), *words]
    assert main([*command, "--to", str(tmp_path / "p.extxyz")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "p.extxyz").exists()


def test_the_pool_is_never_overwritten(trained, slab_file):
    with pytest.raises(lab.InputError, match="one of the inputs"):
        lab.select(slab_file, trained, 2, slab_file)


def test_error_bars_have_the_errors_size_and_order(trained, relaxations, slab_file, tmp_path):
    sigmas = np.geomspace(0.01, 0.2, 96)
    frames = [rattled(relaxations[i], sigmas[7 * i % 96], i) for i in range(96)]
    ase.io.write(tmp_path / "held.extxyz", frames[::2])
    asked = frames[1::2]
    bars = lab.uncertainty(trained, asked, labelled=slab_file, held_out=tmp_path / "held.extxyz")
    energies, forces = lab.predict(trained, asked)
    errors = np.array(
        [(f - a.get_forces(apply_constraint=False))[4:] for f, a in zip(forces, asked, strict=True)]
    )
    sigma = np.array(bars.forces)
    assert np.isnan(sigma[:, :4]).all()
    assert np.mean((errors / sigma[:, 4:, None]) ** 2) ** 0.5 == pytest.approx(1, abs=0.35)
    assert spearmanr(np.abs(errors).mean((1, 2)), sigma[:, 4:].mean(1))[0] > 0.5
    misses = energies - [atoms.get_potential_energy() for atoms in asked]
    scores = np.abs(misses / bars.energies)  # too few for their mean square to be steady
    assert np.mean(scores < 2) > 0.8 and 0.3 < np.median(scores) < 1.2
    with pytest.raises(lab.InputError, match="did not train on"):
        lab.uncertainty(trained, asked, labelled=slab_file, held_out=slab_file)


def test_the_bias_adds_is_bounded_and_its_forces_are_its_gradient(trained, relaxations, slab_file):
    model, atoms = lab.load_model(trained), rattled(relaxations[3], 0.03, 0)
    with opened(slab_file) as data:
        bias = bias_for(model, *data, depth=0.2, spread=HERE.map)
    condition = next(iter(model.domain.seen))

    def run(potential, shift=0.0):
        moved = atoms.copy()
        moved.positions[8, 2] += shift
        return potential(batch_of([moved], model.cutoff, condition), ("energy", "forces"))

    slope = (run(bias, 1e-3).energy - run(bias, -1e-3).energy).item() / 2e-3
    assert abs(slope) > 1e-3 and -slope == pytest.approx(run(bias).forces[8, 2].item(), rel=0.03)
    assert -0.2 * len(atoms) < run(bias).energy < 0
    torch.testing.assert_close(run(Sum(model, bias)).forces, run(model).forces + run(bias).forces)


def test_biased_md_finds_less_certain_structures(trained, relaxations, slab_file, tmp_path):
    ase.io.write(tmp_path / "start.extxyz", relaxations[5])
    held = [rattled(relaxations[i], 0.01 * i, i) for i in range(1, 16)]
    ase.io.write(tmp_path / "held.extxyz", held)

    def doubt(bias):
        md = {"temperature": 30, "timestep": 4, "steps": 40, "walkers": 4, "bias": bias}
        config = {"potential": trained.folder, "systems": {"file": tmp_path / "start.extxyz"}}
        config |= {"samplers": {"md": md}, "labelled": slab_file}
        frames = ase.io.read(lab.propose(config, to=tmp_path / "md.extxyz"), ":")
        bars = lab.uncertainty(
            trained, frames, labelled=slab_file, held_out=tmp_path / "held.extxyz"
        )
        return np.nanmean(bars.forces)

    assert doubt(0.3) > 1.2 * doubt(0)


def test_effort_follows_picks_but_never_stops():
    assert efforts(["a", "b"], []) == {"a": 1, "b": 1}
    assert efforts(["a", "b", "new"], [{"a": 30, "b": 0}]) == {"a": 1, "b": 0.25, "new": 1}
    assert efforts(["a", "b"], [{"a": 30, "b": 0}, {"a": 0, "b": 30}])["a"] < 1


def test_a_selector_is_a_knob_with_nested_frames_and_a_bill(slab_file, tmp_path):
    def run(n, selector):
        config = {"data": {"train": slab_file}, "model": TINY, "train": {"steps": 6}}
        config["compose"] = {"n_frames": n, "selector": selector}
        row = lab.train(config, out=tmp_path).table.row(0, named=True)
        frames = pl.read_parquet(f"{row['path']}/frames.parquet").filter(split="train")
        return row, set(frames["frame_id"])

    (row, few), (_, many), (plain, drawn) = run(24, "lcmd"), run(48, "lcmd"), run(24, "random")
    assert (len(few), len(many), row["n_train_frames"]) == (24, 48, 24)
    assert few < many and few != drawn
    assert row["selection_core_hours"] > 0 == plain["selection_core_hours"]
    parts = "label_core_hours", "train_core_hours", "selection_core_hours"
    assert row["cost"] == pytest.approx(sum(row[part] for part in parts))
