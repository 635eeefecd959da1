"""VASP and ORCA, which are not run: inputs against the papers, and readers against real output."""

import gzip
import re
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.constraints import FixAtoms
from pymatgen.io.vasp import Incar, Kpoints

import lab
from lab.data.frame import Frame
from lab.data.store import Store
from lab.oracles.filters import Baselines, Filters
from lab.oracles.outcar import read_outcar
from lab.oracles.registry import load_oracle


@pytest.fixture
def label(tmp_path, monkeypatch):
    """Returns the folders that await the queue."""
    monkeypatch.delenv("VASP_PP_PATH", raising=False)

    def run(structures, oracle, *overrides):
        ase.io.write(tmp_path / "in.traj", structures)
        store = lab.label(
            tmp_path / "in.traj", "queue=true", *overrides, oracle=oracle, to=tmp_path / "out.lab"
        )
        listing = store / "awaiting.txt"
        return [Path(line) for line in listing.read_text().splitlines()] if listing.exists() else []

    return run


def stored(tmp_path):
    return list(Store(tmp_path / "out.lab"))


def adslab(metal="Ni"):
    slab = fcc111(metal, (3, 2, 2), a=3.6, vacuum=10, periodic=True)
    slab.symbols[1::3] = "Pt"
    add_adsorbate(slab, "O", 1.3, "fcc")
    slab.set_constraint(FixAtoms(range(6)))
    slab.info = {}
    return slab


def unlabelled(atoms):
    return Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)


TABLE_3 = {
    "IBRION": 2,
    "NSW": 800,
    "ISIF": 0,
    "ISPIN": 2,
    "ISYM": 0,
    "ALGO": "Normal",
    "ISMEAR": 0,
    "SIGMA": 0.1,
    "EDIFFG": -0.03,
    "ENCUT": 500,
    "PREC": "Accurate",
    "POTIM": 0.5,
    "NELM": 250,
    "EDIFF": 1e-4,
    "SYMPREC": 1e-10,
    "LREAL": "Auto",
    "GGA": "Rp",
}
TABLE_4 = {
    "TEBEG": 900,
    "TEEND": 900,
    "MDALGO": 1,
    "ANDERSEN_PROB": 0,
    "NSW": 80,
    "POTIM": 2,
    "IBRION": 0,
    "NELMIN": 4,
}


@pytest.mark.parametrize(
    ("oracle", "tags"),
    [
        ("aqcat25-relax", TABLE_3),
        ("aqcat25-md", TABLE_4),
        ("vasp", {"NSW": 0, "ENCUT": 500}),
        ("{name: vasp, fidelity: low}", {"ENCUT": 350, "ISMEAR": 1, "SIGMA": 0.2, "ISPIN": 2}),
        ("{name: vasp, spin: off, parameters: {ncore: 4}}", {"ISPIN": 1, "NCORE": 4}),
    ],
)
def test_incar_has_the_papers_settings(oracle, tags, label):
    [folder] = label([adslab()], oracle)
    incar = Incar.from_file(folder / "INCAR")
    assert {key: incar[key] for key in tags} == tags


def test_poscar_moments_and_setups_are_in_one_order(label):
    slab = adslab()
    [folder] = label([slab], "aqcat25-relax")
    written = ase.io.read(folder / "POSCAR")
    assert str(written.symbols) == "Ni8Pt4O" and (folder / "POTCAR.spec").read_text().split() == [
        "Ni",
        "Pt",
        "O",
    ]
    assert Incar.from_file(folder / "INCAR")["MAGMOM"] == [0.8] * 8 + [0] * 5
    fixed = written.positions[written.constraints[0].index]
    np.testing.assert_allclose(
        np.sort(fixed, axis=0), np.sort(slab.positions[:6], axis=0), atol=1e-10
    )


def test_k_points_follow_the_rule(label):
    """40 over 7.64 and 4.41 Å for the slab, and over 3.61 Å for the bulk."""
    folders = label([adslab(), bulk("Cu", cubic=True), molecule("CH4")], "vasp")
    assert [tuple(Kpoints.from_file(f / "KPOINTS").kpts[0]) for f in folders] == [
        (5, 9, 1),
        (11, 11, 11),
        (1, 1, 1),
    ]


def test_spin_is_on_for_the_papers_elements_only():
    vasp = load_oracle("vasp")
    crystals = {z: Atoms([z], cell=[3, 3, 3], pbc=True) for z in range(1, 84)}
    polarised = {str(a.symbols) for a in crystals.values() if vasp.incar(a)["ISPIN"] == 2}
    assert polarised == {"Ce", "Co", "Cr", "Cu", "Fe", "Mn", "Mo", "Ni", "Os", "Ru", "V", "W"}


def test_charge_spin_and_moments_reach_vasp(label, tmp_path, monkeypatch):
    superoxide = molecule("O2", magmoms=[0.75, 0.25])
    superoxide.info.update(charge=-1, spin=2)
    with pytest.raises(lab.InputError, match="VASP_PP_PATH"):
        label([superoxide], "vasp")
    (tmp_path / "potpaw_PBE" / "O").mkdir(parents=True)
    (tmp_path / "potpaw_PBE" / "O" / "POTCAR").write_text("POMASS = 16.0; ZVAL = 6.000 mass\n")
    monkeypatch.setenv("VASP_PP_PATH", str(tmp_path))
    [folder] = label([superoxide], "vasp")
    incar = Incar.from_file(folder / "INCAR")
    assert (incar["NELECT"], incar["NUPDOWN"], incar["MAGMOM"]) == (13, 1, [0.75, 0.25])
    assert "ZVAL" in (folder / "POTCAR").read_text()


@pytest.mark.parametrize("run", ["ir_H_3", "ir_H_4", "ir_H_5", "ir_slab"])
def test_a_finished_relaxation_comes_in_as_its_vasprun_tells_it(run, shared, label, tmp_path):
    theirs = ase.io.read(shared / "fmt-vasp" / run / "vasprun.xml.gz", ":")
    [folder] = label([unlabelled(theirs[0])], "aqcat25-relax")
    assert label([unlabelled(theirs[0])], "aqcat25-relax") == [folder]
    shutil.copy(shared / "fmt-vasp" / run / "OUTCAR.gz", folder)
    assert label([unlabelled(theirs[0])], "aqcat25-relax") == []
    frames, text = stored(tmp_path), gzip.decompress((folder / "OUTCAR.gz").read_bytes()).decode()
    assert [frame.info["fid"] for frame in frames] == list(range(len(theirs)))
    for frame, atoms in zip(frames, theirs, strict=True):
        assert frame.energy == pytest.approx(
            atoms.get_potential_energy(force_consistent=True), abs=1e-6
        )
        np.testing.assert_allclose(
            frame.forces, atoms.get_forces(apply_constraint=False), atol=1e-6
        )
        np.testing.assert_allclose(
            frame.to_atoms().get_all_distances(mic=True),
            atoms.get_all_distances(mic=True),
            atol=1e-4,
        )
    elapsed = float(re.search(r"Elapsed time \(sec\): *(\S+)", text)[1])
    assert sum(frame.info["core_seconds"] for frame in frames) == pytest.approx(32 * elapsed)
    assert {(frame.info["fidelity"], frame.info["is_spin_off"]) for frame in frames} == {
        ("high", False)
    }


def test_forces_return_to_the_users_atom_order(shared, label, tmp_path):
    outcar = shared / "fmt-vasp" / "magnetic_single_point" / "OUTCAR.gz"
    theirs = ase.io.read(outcar)
    order = [0, 2, 6, 1, 3, 7, 4, 5, *range(8, 22)]  # interleaves its 2, 4 and 16 of each element
    [folder] = label([unlabelled(theirs)[order]], "vasp")
    shutil.copy(outcar, folder)
    label([unlabelled(theirs)[order]], "vasp")
    np.testing.assert_allclose(
        stored(tmp_path)[0].forces, theirs.get_forces(apply_constraint=False)[order], atol=1e-6
    )


def test_unconverged_cut_off_and_foreign_outcars(shared, label, tmp_path):
    text = gzip.decompress((shared / "fmt-vasp" / "ir_slab" / "OUTCAR.gz").read_bytes()).decode()
    exhausted = re.sub(r"NELM   = +\d+", "NELM   =     12", text)
    assert read_outcar(exhausted)[0][1].failure == "not converged"
    start = unlabelled(ase.io.read(shared / "fmt-vasp" / "ir_slab" / "vasprun.xml.gz", 0))
    other = start.copy()
    other.positions[0] += 0.1
    cut, foreign = label([start, other], "aqcat25-relax")
    (cut / "OUTCAR").write_text(text[: [m.end() for m in re.finditer(r"LOOP\+", text)][1] + 3000])
    (foreign / "OUTCAR").write_text(text)
    assert label([start, other], "aqcat25-relax") == [cut]
    assert "another structure" in stored(tmp_path)[0].info["rejected_detail"]
    (cut / "ENDED").touch()
    assert label([start, other], "aqcat25-relax") == []
    assert lab.info(tmp_path / "out.lab")["frames"] == 2
    # Another try gets fresh inputs, awaits the queue like any other, and spares the old output.
    assert (
        label([other], "aqcat25-relax", "retry_failed=true")
        == [foreign]
        == label([other], "aqcat25-relax")
    )
    assert not (foreign / "OUTCAR").exists() and Path(f"{foreign}.1", "OUTCAR").exists()


def test_a_magnetic_single_point_keeps_its_moments(shared):
    text = gzip.decompress(
        (shared / "fmt-vasp" / "magnetic_single_point" / "OUTCAR.gz").read_bytes()
    )
    [(_, label)] = read_outcar(text.decode())
    theirs = ase.io.read(shared / "fmt-vasp" / "magnetic_single_point" / "OUTCAR.gz")
    assert label.results["magmom"] == theirs.get_magnetic_moment() and not label.failure
    assert label.core_seconds == pytest.approx(32 * 494.818)


def test_orca_input_has_omol25s_settings(label):
    water, iodide, radical = molecule("H2O"), Atoms("AgI", [(0, 0, 0), (0, 0, 2.5)]), molecule("OH")
    breaking = molecule("H2")
    breaking.info["kind"] = "afir"
    folders = label([water, breaking, iodide, radical], "orca", "cores=8")
    texts = [(folder / "orca.inp").read_text() for folder in folders]
    for text in texts:
        assert {"wB97M-V", "def2-TZVPD", "RIJCOSX", "DEFGRID3", "EnGrad"} <= set(
            text.splitlines()[0].split()
        )
        assert all(
            part in text for part in ("Convergence Tight", "Thresh 1e-12", "TCut 1e-13", "nprocs 8")
        )
    assert [re.search(r"[RU]KS", text)[0] for text in texts] == ["RKS", "UKS", "UKS", "UKS"]
    # AgI has 100 electrons, of which 56 are in core potentials.
    assert [re.findall(r"Rotate {(.*)}", text) for text in texts] == [
        [],
        ["0, 1, 20, 1, 1"],
        ["21, 22, 20, 1, 1"],
        [],
    ]
    assert [re.search(r"\* xyz (.*)", text)[1] for text in texts] == ["0 1", "0 1", "0 1", "0 2"]


@pytest.mark.parametrize(
    "name",
    ["autode_h2_grad_orca", "autode_opt_orca", "cclib_orca5_dvb_gopt", "cclib_orca6_dvb_gopt"],
)
def test_orca_output_comes_in(name, shared, label, tmp_path):
    output = shared / "fmt-orca" / f"{name}.out"
    theirs, text = ase.io.read(output, 0, format="orca-output"), output.read_text()
    [folder] = label([unlabelled(theirs)], "orca")
    shutil.copy(output, folder / "slurm-17.out")
    assert label([unlabelled(theirs)], "orca") == []
    [frame] = stored(tmp_path)
    hartree = float(re.search(r"FINAL SINGLE POINT ENERGY +(\S+)", text)[1])
    assert frame.energy == pytest.approx(27.211386 * hartree, rel=1e-7)
    gradient = text.partition("CARTESIAN GRADIENT")[2].split(":")[1].split()[:3]
    np.testing.assert_allclose(frame.forces[0], -51.422067 * np.array(gradient, float), atol=1e-6)
    assert frame.info["core_seconds"] > 0 and frame.info["electron_error"] < 1e-3
    assert 3 < frame.info["homo_lumo_gap"] < 12
    if name == "autode_h2_grad_orca":
        assert frame.info["homo_lumo_gap"] == pytest.approx(0.7233 + 10.6698)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("SCF CONVERGED AFTER", "SCF NOT CONVERGED AFTER", "not converged"),
        ("1.000000752892 electrons", "1.002 electrons", "electrons"),
        ("0.026580         0.7233", "-0.426580       -11.6078", "negative_gap"),
        (
            "Old exchange",
            "Warning: final exchange deviates considerably\nOld exchange",
            "exchange_warning",
        ),
        ("Old exchange", "Expectation value of <S**2>     :     1.2\nOld exchange", "s_squared"),
        ("CARTESIAN GRADIENT", "", "error"),
    ],
)
def test_faults_in_orca_output_are_rejected(old, new, reason, shared, label, tmp_path):
    output = shared / "fmt-orca" / "autode_h2_grad_orca.out"
    start = unlabelled(ase.io.read(output, format="orca-output"))
    [folder] = label([start], "orca")
    (folder / "orca.out").write_text(output.read_text().replace(old, new))
    with pytest.raises(lab.InputError) if reason == "error" else nullcontext():
        label([start], "orca")
    assert [frame.info["rejected_for"] for frame in stored(tmp_path)] == [reason]


@pytest.mark.parametrize(
    ("symbols", "spin", "s_squared", "energy", "reason"),
    [
        ("O2", 3, 2.9, 0, None),
        ("O2", 3, 3.2, 0, "s_squared"),
        ("FeO", 5, 6.6, 0, "s_squared_metal"),
        ("FeO", 1, 1.0, 0, None),
        ("O2", 1, 0, 151, "referenced_energy"),
        ("O20", 1, 0, 151, None),
    ],
)
def test_omol25s_limits(symbols, spin, s_squared, energy, reason):
    frame = Frame.from_atoms(Atoms(symbols, info={"spin": spin, "s_squared": s_squared}))
    frame.results = {"energy": energy - 1000.0, "forces": frame.positions}
    assert (Filters().rejection(frame, Baselines(formation=-1000.0)) or [None])[0] == reason


def test_a_program_that_is_installed_is_run(shared, tmp_path, monkeypatch):
    """A script that prints real output stands in for ORCA."""
    output = shared / "fmt-orca" / "autode_h2_grad_orca.out"
    script = tmp_path / "my orca"
    script.write_text(
        f"#!{sys.executable}\nimport sys\nopen(sys.argv[1])\nprint(open({str(output)!r}).read())\n"
    )
    script.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    theirs = ase.io.read(output, format="orca-output")
    ase.io.write("in.xyz", unlabelled(theirs))
    lab.label("in.xyz", oracle={"name": "orca", "command": "'./my orca' orca.inp"}, to="out.lab")
    assert stored(tmp_path)[0].energy == theirs.get_potential_energy()
