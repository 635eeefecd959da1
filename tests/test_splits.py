"""Nothing leaks between training and evaluation."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab import InputError
from lab.config.recipe import Split
from lab.data.splits import split, without_held_out
from lab.studies.held_out import divide
from tests.catalogues import catalogue, ids

POOL = catalogue()
NO_SLABS = POOL.with_columns(slab_id=pl.lit(None, pl.String))


def halves(frames, **rule):
    kept, sets = split(frames, {"val": Split(**rule)})
    return kept, sets["val"][0]


@given(seed=st.integers(0, 99), by=st.sampled_from(["slab", "trajectory", "formula", "adsorbate"]))
def test_units_and_trajectories_stay_whole(seed, by):
    kept, held = halves(POOL, fraction=0.25, by=by, seed=seed)
    column = {"slab": "slab_id", "trajectory": "sid"}.get(by, by)
    assert ids(kept) | ids(held) == ids(POOL)
    assert held[column].n_unique() == round(0.25 * POOL[column].n_unique())
    for name in (column, "sid"):
        assert not set(kept[name]) & set(held[name])


@given(seed=st.integers(0, 99))
def test_a_group_ties_slabs_together(seed):
    group = pl.when(pl.col("adsorbate") == "H").then(
        (pl.col("slab_id").str.slice(4).cast(int) // 2).cast(str)
    )
    kept, held = halves(POOL.with_columns(group=group), fraction=0.3, seed=seed)
    assert held["slab_id"].n_unique() == 4
    assert set(kept["group"]) & set(held["group"]) == {None}


def test_the_default_is_the_strictest_rule_that_works():
    rules = [
        split(frames, {"val": Split()})[1]["val"][1] for frames in (POOL, NO_SLABS, POOL.head(10))
    ]
    assert rules == ["slab", "trajectory", "block"]
    assert halves(POOL.head(10).reverse(), fraction=0.3)[1]["fid"].sort().to_list() == [7, 8, 9]


def test_a_few_surfaces_among_bulk_cells_do_not_decide_the_rule():
    frames = POOL.with_columns(pl.when(pl.col("slab_id").is_in(["slab0", "slab1"])).then("slab_id"))
    assert split(frames, {"val": Split()})[1]["val"][1] == "trajectory"


@given(seed=st.integers(0, 99))
def test_one_long_trajectory_is_not_held_out_for_a_few_strays(seed):
    frames = NO_SLABS.with_columns(
        pl.when(pl.col("frame_id") >= 20).then(pl.lit("long")).otherwise("sid").alias("sid")
    )
    assert len(halves(frames, seed=seed)[1]) == 10


def test_out_of_domain_sets_are_new_in_just_their_own_way():
    rules = {by: Split(fraction=0.3, by=by) for by in ("adsorbate", "material", "both")}
    kept, sets = split(POOL.with_columns(metal=pl.col("formula").str.head(2)), rules)
    for name, expected in (
        ("adsorbate", [True, False]),
        ("material", [False, True]),
        ("both", [True, True]),
    ):
        for column, new in zip(("adsorbate", "metal"), expected, strict=True):
            assert set(sets[name][0][column].is_in(kept[column].implode())) == {not new}


def test_the_split_binds_replay_data():
    kept, held = halves(POOL, fraction=0.25)
    other_runs = catalogue(first_id=1000).with_columns(pl.col("sid") + "low")
    assert set(without_held_out(other_runs, kept, held, ["slab"])["slab_id"]) == set(
        kept["slab_id"]
    )

    kept, held = halves(NO_SLABS.head(10), fraction=0.3)
    same_structures = NO_SLABS.head(10).with_columns(sid=pl.lit("relabelled"))
    assert ids(without_held_out(same_structures, kept, held, [])) == ids(kept)


@pytest.mark.parametrize(
    ("frames", "by", "message"),
    [
        (NO_SLABS, "slab", "no slab"),
        (POOL.head(30), "slab", "only one slab"),
        (POOL.head(1), "auto", "too small"),
    ],
)
def test_impossible_splits(frames, by, message):
    with pytest.raises(InputError, match=message):
        halves(frames, by=by)


@pytest.mark.parametrize("by", ["material", "adsorbate", "formula", "block"])
def test_each_rule_binds_replay_data_in_its_own_sense(by):
    replay = catalogue(first_id=1000)
    if by != "block":
        replay = replay.with_columns(pl.col("sid", "slab_id") + "other facet")
    division = divide({"train": POOL, "replay": replay}, {"val": Split(fraction=0.3, by=by)})
    key = {"material": pl.col("formula").str.head(2), "block": pl.col("fid")}.get(by, pl.col(by))
    kept, held, replayed = (
        set(f.select(key).to_series())
        for f in (division.pool, division.sets["val"], division.replay)
    )
    assert replayed == kept
    assert not replayed & held


@pytest.mark.parametrize("by", ["material", "adsorbate", "slab", "block"])
def test_validation_and_test_by_the_same_rule_share_no_frame(by):
    sets = divide(
        {"train": POOL, "replay": POOL.clear()},
        dict.fromkeys(("val", "ood"), Split(fraction=0.3, by=by)),
    ).sets
    assert len(sets["val"]) > 0
    assert not ids(sets["val"]) & ids(sets["ood"])


@given(seed=st.integers(0, 99))
def test_a_copied_trajectory_stays_with_its_original(seed):
    copies = NO_SLABS.with_columns(pl.col("sid") + " copy", pl.col("frame_id") + 1000)
    kept, held = halves(pl.concat([NO_SLABS, copies]), fraction=0.3, seed=seed)
    assert not set(kept["geometry"]) & set(held["geometry"])


def test_the_default_never_holds_out_a_whole_fidelity():
    few, many = (
        catalogue(1, length=10).head(10),
        catalogue(1, length=90, first_id=99, fidelity="low").tail(90),
    )
    kept, held = halves(pl.concat([few, many]))
    assert set(kept["fidelity"]) == set(held["fidelity"]) == {"high", "low"}
