"""Import, export and the store: nothing is lost, and bad input changes nothing."""

import gzip
import json
import pickle

import ase.db
import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixCartesian
from filelock import FileLock

import lab
from lab.data import store as store_module
from lab.data.store import Store
from tests.samples import DEMO_DATA, TINY, labelled


def frames_of(source, tmp_path, **options):
    store = tmp_path / f"{len(list(tmp_path.iterdir()))}.lab"
    return list(Store(lab.import_data(source, store, **options)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "name",
    [
        "a.traj",
        "a.extxyz",
        "a.xyz.gz",
        "a.extxyz.xz",
        "a.xyz.bz2",
        "a.db",
        "a.json",
        "a.aselmdb",
        "a@1[x].traj",
    ],
)
def test_formats_give_raw_forces_and_the_mask(name, relaxations, tmp_path):
    ase.io.write(tmp_path / name, relaxations[:3])
    for frame, atoms in zip(frames_of(tmp_path / name, tmp_path), relaxations[:3], strict=True):
        assert frame.energy == atoms.get_potential_energy()
        np.testing.assert_allclose(
            frame.forces, atoms.get_forces(apply_constraint=False), atol=1e-8
        )
        assert np.abs(frame.forces[:4]).max() > 0.01
        assert frame.free.tolist() == [False] * 4 + [True] * 5


def test_a_compressed_binary_file(relaxations, tmp_path):
    ase.io.write(tmp_path / "a.traj", relaxations[:3])
    (tmp_path / "b.traj.gz").write_bytes(gzip.compress((tmp_path / "a.traj").read_bytes()))
    assert lab.info(tmp_path / "b.traj.gz")["frames"] == 3


@pytest.mark.parametrize("name", ["out.extxyz", "out.extxyz.xz", "out.aselmdb"])
def test_export_keeps_every_digit_and_key(name, relaxations, tmp_path):
    crystal = bulk("Cu", cubic=True)
    crystal.rattle(0.1, seed=0)
    crystal.set_constraint(FixCartesian(0, mask=(True, False, True)))
    crystal.new_array("weights", np.random.default_rng(0).random((4, 2)))
    crystal = labelled(
        crystal,
        sid="007",
        slab_id="111_2",
        adsorbate="F",
        note='say "two words"',
        vector=np.array([0.1, 2.5]),
        nested={"sites": np.array([0.5, 1.0])},
    )
    crystal.calc.results["stress"] = np.arange(6) / 7
    with ase.db.connect(tmp_path / "in.aselmdb") as database:
        for atoms in (relaxations[0], crystal):
            extra = {"arrays": {"weights": atoms.arrays["weights"]}} if atoms is crystal else {}
            database.write(atoms, data=atoms.info | extra)

    store = lab.import_data(tmp_path / "in.aselmdb", tmp_path / "s.lab")
    for frame, atoms in zip(
        frames_of(lab.export(store, tmp_path / name), tmp_path),
        (relaxations[0], crystal),
        strict=True,
    ):
        np.testing.assert_equal(frame.positions, atoms.positions)
        np.testing.assert_equal(frame.cell, atoms.cell.array)
        np.testing.assert_equal({key: frame.info[key] for key in atoms.info}, atoms.info)
        np.testing.assert_equal(frame.results, atoms.calc.results)
        np.testing.assert_equal(
            frame.arrays, {k: v for k, v in atoms.arrays.items() if k in ("tags", "weights")}
        )
    assert frame.pinned.tolist() == [[True, False, True]] + [[False] * 3] * 3
    assert ase.io.read(tmp_path / name, 0).constraints[0].index.tolist() == [0, 1, 2, 3]
    assert not list(tmp_path.glob(".*"))


def test_rmd17_is_converted_from_kcal(tmp_path):
    water = molecule("H2O")
    coordinates = water.positions + np.random.default_rng(0).normal(0, 0.05, (2, 3, 3))
    np.savez(
        tmp_path / "w.npz",
        nuclear_charges=water.numbers,
        coords=coordinates,
        energies=[-23.0605, 0],
        forces=np.ones((2, 3, 3)),
        old_indices=[9, 4],
    )
    later = frames_of(tmp_path / "w.npz", tmp_path)[1]
    assert later.energy == pytest.approx(-1.0, abs=1e-4)
    assert later.forces[0, 0] == units.kcal / units.mol


def test_the_free_energy_is_the_label(tmp_path):
    atoms = molecule("H2")
    atoms.calc = SinglePointCalculator(
        atoms, energy=-1.0, free_energy=-1.5, forces=np.zeros((2, 3))
    )
    ase.io.write(tmp_path / "a.xyz", atoms)
    assert frames_of(tmp_path / "a.xyz", tmp_path)[0].energy == -1.5
    assert frames_of(tmp_path / "a.xyz", tmp_path, energy_key="energy")[0].energy == -1.0


def test_labels_under_other_keys(tmp_path):
    atoms = molecule("H2")
    atoms.info["REF_energy"], atoms.arrays["dft_forces"] = -3.0, np.ones((2, 3))
    ase.io.write(tmp_path / "a.xyz", atoms)
    (frame,) = frames_of(tmp_path / "a.xyz", tmp_path)
    assert (frame.energy, frame.forces.sum()) == (-3.0, 6.0)

    atoms.calc = SinglePointCalculator(atoms, energy=-2.0, free_energy=-2.0)
    ase.io.write(tmp_path / "a.xyz", atoms)
    with pytest.raises(lab.InputError, match="'REF_energy' and 'energy'"):
        lab.info(tmp_path / "a.xyz")
    store = lab.import_data(tmp_path / "a.xyz", tmp_path / "s.lab", energy_key="REF_energy")
    assert frames_of(lab.export(store, tmp_path / "b.xyz"), tmp_path)[0].energy == -3.0
    with pytest.raises(lab.InputError, match="no key 'E'"):
        lab.import_data(tmp_path / "a.xyz", tmp_path / "t.lab", energy_key="E")


SAVED_AS = {
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines between frames": lambda text: "\n" + text.replace("\n9\n", "\n\n9\n") + "\n\n",
    "no last line end": lambda text: text.rstrip(),
}


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_users_save_them(change, slab_file, tmp_path):
    (tmp_path / "a.extxyz").write_bytes(change(slab_file.read_text()).encode())
    assert [f.encode() for f in frames_of(tmp_path / "a.extxyz", tmp_path)] == [
        f.encode() for f in frames_of(slab_file, tmp_path)
    ]


BAD = {
    "cut between rows": (lambda text: text[: text.rindex("\n", 0, -1) + 1], "cut off at line"),
    "cut inside the last number": (lambda text: text[:-4], "cut off at line"),
    "NaN force": (lambda text: text[: text.rindex(" ")] + " nan\n", "frame 95: 'forces' holds NaN"),
    "infinite energy": (
        lambda text: text.replace(" energy=", " energy=inf x=", 1),
        "frame 0: 'energy' holds NaN",
    ),
    "no labels": (
        lambda text: text.replace("forces", "kicks").replace("energy", "heat"),
        "no labels.*heat, kicks",
    ),
    "impossible spin": (
        lambda text: text.replace("fid=3", "fid=3 spin=200 charge=400", 1),
        "frame 3: charge=400",
    ),
    "odd metadata": (lambda text: text.replace("fid=3", "fid=3.5", 1), "frame 3: fid=3.5"),
    "empty": (lambda text: "", "no labels"),
    "prose": (lambda text: "my results\n" + text, "line 1 should give a number of atoms"),
    "same place": (
        lambda text: text + "2\nenergy=1\nH 0 0 0\nH 0 0 0\n",
        "atoms 0 and 1 are in the same place",
    ),
    "no cell": (lambda text: text + '1\nenergy=1 pbc="T T T"\nH 0 0 0\n', "cell is missing"),
}


@pytest.mark.parametrize(("change", "message"), BAD.values(), ids=BAD)
def test_bad_input_leaves_nothing(change, message, slab_file, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "SHARD_FRAMES", 20)  # so that some shards are already written
    bad = tmp_path / "bad.extxyz"
    bad.write_text(change(slab_file.read_text()))
    with pytest.raises(lab.InputError, match=message):
        lab.import_data(bad, tmp_path / "new" / "s.lab")
    assert list(tmp_path.iterdir()) == [bad]

    ase.io.write(tmp_path / "good.xyz", labelled(molecule("H2")))
    store = lab.import_data(tmp_path / "good.xyz", tmp_path / "old.lab")
    before = contents(store)
    with pytest.raises(lab.InputError, match=message):
        lab.import_data([slab_file, bad], store)
    assert contents(store) == before


@pytest.mark.parametrize("name", ["a.traj", "a.xyz.xz", "a.db", "a.aselmdb"])
@pytest.mark.parametrize("kept", [0.3, 0.8])
def test_cut_off_binary_files(name, kept, relaxations, tmp_path):
    path = tmp_path / name
    ase.io.write(path, relaxations)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(lab.InputError, match="cut off"):
        lab.info(path)


def test_importing_again_adds_only_what_is_new(relaxations, slab_file, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "SHARD_FRAMES", 20)
    ase.io.write(tmp_path / "start.extxyz", relaxations[:30])
    store = lab.import_data(tmp_path / "start.extxyz", tmp_path / "s.lab")
    first_ids = Store(store).catalogue["frame_id"].to_list()
    for _ in range(2):
        lab.import_data(slab_file, store)
    reopened = pickle.loads(pickle.dumps(Store(store)))
    assert reopened.catalogue["frame_id"].to_list()[:30] == first_ids
    assert [frame.energy for frame in reopened] == [
        atoms.get_potential_energy() for atoms in relaxations
    ]


def test_folders_and_globs(relaxations, tmp_path):
    for index in range(2):
        (tmp_path / "runs" / f"r{index}").mkdir(parents=True)
        ase.io.write(
            tmp_path / "runs" / f"r{index}" / "opt.traj", relaxations[6 * index : 6 * index + 6]
        )
    (tmp_path / "runs" / "README").write_text("notes")
    ase.io.write(tmp_path / "runs" / "start.xyz", molecule("H2"))
    assert (
        lab.info(tmp_path / "runs")["frames"] == lab.info(f"{tmp_path}/**/*.traj")["frames"] == 12
    )


def test_a_store_is_guarded(slab_file, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.tex").touch()
    with pytest.raises(lab.InputError, match="holds other files"):
        lab.import_data(slab_file, tmp_path / "mine")

    store = lab.import_data(slab_file, tmp_path / "s.lab")
    with (
        FileLock(store / ".lab-store.json.lock"),
        pytest.raises(lab.InputError, match="Another command"),
    ):
        lab.import_data(slab_file, store)
    (shard,) = store.glob("*.lmdb")
    shard.write_bytes(shard.read_bytes()[:20_000])
    with pytest.raises(lab.InputError, match="cut off"):
        list(Store(store))
    (store / "lab-store.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(lab.InputError, match="format 99"):
        lab.info(store)


def test_info_gives_the_published_counts(demo_stores):
    summary = lab.info(demo_stores["high"])
    assert (summary["frames"], summary["systems"], summary["slabs"]) == (520, 72, 36)
    assert summary["cost"] == pytest.approx(1.67, abs=0.005)
    assert lab.info(list(demo_stores.values()))["fidelities"] == {"high": 520, "low": 144}


def test_the_demos_data_gives_adsorption_energies(tmp_path):
    data = {"train": DEMO_DATA / "high.extxyz", "gas_references": DEMO_DATA / "gas.extxyz"}
    train = {"target": "adsorption", "steps": 2}
    table = lab.train({"data": data, "model": TINY, "train": train}, out=tmp_path).table
    assert 100 < table["val_energy_mae_references"][0] < 2000


def test_info_names_problems(tmp_path):
    scan = molecule("H2O")
    scan.calc = SinglePointCalculator(scan, energy=-1.0)
    ase.io.write(tmp_path / "a.xyz", [labelled(molecule("H2O")), scan])
    assert lab.info(tmp_path / "a.xyz")["problems"] == [
        "1 frames have no forces",
        "1 frames repeat an earlier structure",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "frames"),
    [
        ("slab-oxyhydroxide-oer", 378),
        ("slab-ru0001-pynta", 6960),
        ("rmd17/*ethanol*", 2000),
        ("methane-pbe-pbe0", 52),
        ("omol25-noble-gas", 18),
    ],
)
def test_real_files(pattern, frames, shared):
    assert lab.info(shared / pattern)["frames"] == frames
