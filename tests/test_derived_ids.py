"""Trajectories, slabs and kinds of files that carry no ids."""

import ase.io
import numpy as np
import pytest
from ase.build import add_adsorbate, bulk, molecule

import lab
from lab.data.dataset import opened
from lab.data.frame import Frame
from lab.data.slabs import slab_id
from tests.samples import alloy_slab, labelled, relaxation


def catalogue_of(frames, path):
    ase.io.write(path, frames)
    with opened(path) as (_, catalogue):
        return catalogue


def covered(index, adsorbate, site):
    slab = alloy_slab(index)
    add_adsorbate(slab, adsorbate, 2.0, site)
    return slab


def test_relaxations_in_one_file_are_told_apart(tmp_path):
    starts = [
        covered(0, "O", "fcc"),
        covered(0, "O", "ontop"),
        covered(1, "O", "fcc"),
        alloy_slab(0),
    ]
    catalogue = catalogue_of(
        [frame for start in starts for frame in relaxation(start, 4)], tmp_path / "a.xyz"
    )
    assert catalogue["fid"].to_list() == [0, 1, 2, 3] * 4
    assert catalogue["sid"].n_unique() == 4
    first, second, other, clean = catalogue["slab_id"].gather_every(4)
    assert first == second == clean != other
    assert catalogue["kind"].gather_every(4).to_list() == ["relaxation"] * 3 + ["slab"]


def test_slabs_with_nothing_on_them_are_data_not_references(tmp_path):
    catalogue = catalogue_of(relaxation(alloy_slab(0), 3), tmp_path / "a.traj")
    assert set(catalogue["kind"]) == {"relaxation"}


def test_scattered_samples_are_one_trajectory_paid_singly(tmp_path):
    frames = [molecule("C2H6") for _ in range(10)]
    for index, atoms in enumerate(frames):
        atoms.rotate(40 * index, "x")
    catalogue = catalogue_of([labelled(atoms) for atoms in frames], tmp_path / "a.xyz")
    assert catalogue["sid"].n_unique() == 1
    assert catalogue["is_standalone"].sum() == 9


def test_a_slabs_id_ignores_order_position_tags_and_relaxation():
    slab = covered(2, molecule("CO"), "ontop")
    expected = slab_id(Frame.from_atoms(slab))
    other = slab[np.random.default_rng(0).permutation(len(slab))]
    other.positions += (0.7, 0.2, 3.0)
    other.positions[Frame.from_atoms(other).free] += 0.2
    other.set_tags(0)
    assert slab_id(Frame.from_atoms(other)) == expected is not None


def test_only_slabs_get_a_slab_id():
    assert slab_id(Frame.from_atoms(bulk("Cu").repeat(3))) is None
    assert slab_id(Frame.from_atoms(molecule("H2O", vacuum=6, pbc=True))) is None


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("slab-cu3m-adsorbml-ft/*_traj", (604, 186, 17)), ("slab-hea-cheat/traj*", (883, 71, 5))],
)
def test_real_trajectories_give_their_authors_counts(pattern, expected, shared):
    summary = lab.info(shared / pattern)
    assert (summary["frames"], summary["systems"], summary["slabs"]) == expected


def test_a_named_adsorbate_is_not_a_clean_slab(tmp_path):
    starts = {"O": covered(0, "O", "fcc"), "Au": covered(0, "Au", "fcc"), "none": alloy_slab(0)}
    frames = []
    for name, start in starts.items():
        start.set_tags(0)
        frames += relaxation(start, 2, sid=name, slab_id="one", adsorbate=name)
    assert set(catalogue_of(frames, tmp_path / "a.xyz").filter(kind="slab")["sid"]) == {"none"}
