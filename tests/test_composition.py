"""Each knob is realised, independent, nested and paired."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab import InputError
from strategies.composition import Knobs, compose
from strategies.replay import choose_replay
from tests.catalogues import catalogue, ids

POOL = catalogue(rattled=7)
RELAXATIONS = catalogue()
seeds = st.integers(0, 10**6)
rules = st.sampled_from(["first", "random", "force_stratified"])


@given(seeds, st.integers(1, 12), st.integers(1, 3), st.integers(1, 15), rules)
def test_knobs_are_realised(seed, n_slabs, systems, k, rule):
    frames = compose(RELAXATIONS, Knobs(n_slabs, systems, k, rule), seed)
    assert frames["slab_id"].n_unique() == n_slabs
    assert set(frames.group_by("slab_id").agg(pl.col("sid").n_unique())["sid"]) == {systems}
    assert set(frames["sid"].value_counts()["count"]) == {min(k, 10)}
    assert frames["frame_id"].is_unique().all()


@given(seeds, st.integers(1, 11), st.integers(1, 2), st.integers(1, 9), rules)
def test_subsets_are_nested(seed, n_slabs, systems, k, rule):
    small = ids(compose(RELAXATIONS, Knobs(n_slabs, systems, k, rule), seed))
    for larger in ((n_slabs + 1, systems, k), (n_slabs, systems + 1, k), (n_slabs, systems, k + 1)):
        assert small < ids(compose(RELAXATIONS, Knobs(*larger, rule), seed))


@given(seeds, rules)
def test_the_order_of_the_data_does_not_matter(seed, rule):
    knobs = Knobs(5, 2, 3, rule, {"rattled": 0.5}, n_frames=20)
    assert ids(compose(POOL, knobs, seed)) == ids(
        compose(POOL.sample(fraction=1, shuffle=True, seed=1), knobs, seed)
    )


def test_seeds_draw_different_slabs():
    assert (
        len({frozenset(compose(POOL, Knobs(n_slabs=4), seed)["slab_id"]) for seed in range(5)}) > 3
    )


def test_first_means_first_and_k_spares_rattled_frames():
    frames = compose(POOL.reverse(), Knobs(k_frames=3), 0)
    assert set(frames.filter(kind="relaxation")["fid"]) == {0, 1, 2}
    assert len(frames.filter(kind="rattled")) == 12 * 7
    assert (
        compose(POOL, Knobs(k_frames=3, frame_rule="random"), 0)
        .filter(kind="relaxation")["fid"]
        .max()
        > 2
    )


@given(seeds)
def test_force_stratified_takes_one_frame_from_each_quartile(seed):
    pool = catalogue(2, length=16).with_columns(
        quartile=(pl.col("fmax").rank().over("sid") - 1) // 4
    )
    frames = compose(pool, Knobs(k_frames=4, frame_rule="force_stratified"), seed)
    assert frames.select("sid", "quartile").n_unique() == len(frames) == 6 * 4


@given(seeds)
def test_a_kinds_share_holds_for_any_number_of_slabs(seed):
    def rattled(n_slabs, share):
        frames = compose(POOL, Knobs(n_slabs=n_slabs, kinds={"rattled": share}), seed)
        assert len(frames.filter(kind="relaxation")) == 30 * n_slabs
        return set(frames.filter(kind="rattled")["sid"])

    assert len(rattled(12, 0.5)) == 6
    assert abs(len(rattled(6, 0.5)) - 3) <= 1
    assert set() == rattled(12, 0) < rattled(12, 0.25) < rattled(12, 0.5)


def test_the_cap():
    small, large = (ids(compose(POOL, Knobs(n_frames=n), 0)) for n in (20, 50))
    assert (len(small), len(large)) == (20, 50)
    assert small < large


def test_clean_slabs_are_left_out_unless_asked_for():
    pool = POOL.with_columns(pl.col("kind").replace("rattled", "slab"))
    assert "slab" not in compose(pool, Knobs(), 0)["kind"]
    assert len(compose(pool, Knobs(kinds={"slab": 1}), 0)) == len(pool)


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        (Knobs(n_slabs=500), "n_slabs is 500, but there are only 12"),
        (Knobs(systems_per_slab=5), "systems_per_slab is 5, but there are only 4"),
        (Knobs(n_frames=9999), "n_frames is 9999, but there are only 444"),
        (Knobs(kinds={"ratled": 1}), "only: rattled, relaxation"),
        (Knobs(kinds={"rattled": 0, "relaxation": 0}), "no frame"),
    ],
)
def test_more_than_the_data_has_is_an_error(knobs, message):
    with pytest.raises(InputError, match=message):
        compose(POOL, knobs, 0)


@pytest.mark.parametrize("rule", ["random", "elements", "diverse"])
def test_replay_is_sized_and_nested(rule):
    small, large = (ids(choose_replay(POOL, RELAXATIONS, size, rule, 0)) for size in (10, 40))
    assert (len(small), len(large)) == (10, 40)
    assert small < large
    with pytest.raises(InputError, match="replay_size is 999"):
        choose_replay(POOL, RELAXATIONS, 999, rule, 0)


def test_replay_by_element_overlap_and_by_diversity():
    assert set(choose_replay(POOL, POOL.filter(formula="Cu8O"), 20, "elements", 0)["formula"]) == {
        "Cu8O"
    }
    lopsided = pl.concat([catalogue(1, length=500), catalogue(6, length=2, first_id=9000)])
    assert choose_replay(lopsided, POOL, 18, "diverse", 0)["formula"].n_unique() == 18
    assert choose_replay(lopsided, POOL, 18, "random", 0)["formula"].n_unique() < 8
