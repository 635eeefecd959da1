"""Real PySCF and GPAW runs, started by `lab label`."""

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule

from lab.data.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture
def label(cli, tmp_path):
    def run(structures, oracle, *overrides):
        ase.io.write(tmp_path / "in.extxyz", structures)
        done = cli("label", "in.extxyz", "--oracle", oracle, "--to", "out.lab", *overrides)
        assert done.returncode == 0, done.stderr
        return {(f.info.get("name"), f.info["fid"]): f for f in Store(tmp_path / "out.lab")}

    return run


def named(atoms, name, **info):
    atoms.info.update(name=name, sid=name, **info)
    return atoms


def test_pyscf_agrees_with_its_own_calculator_and_breaks_bonds_unrestricted(label):
    pyscf = pytest.importorskip("pyscf")
    from pyscf.pbc.tools.pyscf_ase import PySCF

    cation = named(molecule("H2O"), "cation", charge=1, spin=2)
    apart = Atoms("H2", [(0, 0, 0), (0, 0, 4)])
    structures = [cation, named(apart, "apart", kind="afir"), named(Atoms("H"), "atom")]
    frames = label(structures, "{name: pyscf, xc: PBE, basis: def2-SVP}")
    mol = pyscf.M(
        atom=list(zip(cation.symbols, cation.positions, strict=True)),
        basis="def2-SVP",
        charge=1,
        spin=1,
        verbose=0,
    )
    cation.calc = PySCF(method=mol.UKS(xc="PBE"))
    ours = frames["cation", 0]
    np.testing.assert_allclose(ours.forces, cation.get_forces(), atol=5e-3)
    assert ours.energy == pytest.approx(cation.get_potential_energy(), abs=5e-3)
    assert ours.info["s_squared"] == pytest.approx(0.75, abs=0.01) and ours.info["core_seconds"] > 0
    assert frames["apart", 0].energy == pytest.approx(2 * frames["atom", 0].energy, abs=0.01)


def test_pyscfs_default_is_omol25s_level_and_its_forces_are_the_gradient(label):
    pytest.importorskip("pyscf")
    frames = label(
        [named(Atoms("H2", [(0, 0, 0), (0, 0, d)]), f"H2-{d}") for d in (0.80, 0.81)], "pyscf"
    )
    near, far = frames["H2-0.8", 0], frames["H2-0.81", 0]
    assert (near.forces + far.forces)[0, 2] / 2 == pytest.approx(
        (far.energy - near.energy) / 0.01, abs=2e-3
    )
    assert near.energy / units.Hartree == pytest.approx(-1.16, abs=0.01)


def test_gpaw_relaxes_and_gets_spin(label, tmp_path):
    pytest.importorskip("gpaw")
    structures = [named(molecule("H2"), "H2"), named(molecule("O2"), "O2")]
    label(structures, "gpaw", "cutoff=300", "vacuum=2.5", "follow.relax.steps=2")
    frames = {(f.info["parent"], f.info["fid"]): f for f in Store(tmp_path / "out.lab")}
    assert frames["O2", 0].results["magmom"] == pytest.approx(2, abs=1e-3)
    assert (frames["O2", 0].info["is_spin_off"], frames["H2", 0].info["is_spin_off"]) == (
        False,
        True,
    )
    first, second = frames["H2", 0], frames["H2", 1]
    work = ((first.forces + second.forces) / 2 * (second.positions - first.positions)).sum()
    assert first.energy - second.energy == pytest.approx(work, rel=0.1)
    folder = tmp_path / "out.lab" / "calculations" / first.info["label_key"]
    assert "Converged in" in (folder / "output.txt").read_text()


@pytest.mark.parametrize(("fidelity", "index"), [("high", 0), ("low", 3)])
def test_gpaw_gives_back_the_frames_of_spin_slabs(fidelity, index, shared, label):
    """With the settings of that data's README, which other code computed."""
    pytest.importorskip("gpaw")
    theirs = ase.io.read(shared / "spin-slabs" / f"{fidelity}.extxyz", index)
    oracle = {
        "name": "gpaw",
        "preset": fidelity,
        "spin": "auto" if fidelity == "high" else "off",
        "kpts": [2, 3, 1],
        "spin_elements": {"Fe": 2.8, "Co": 1.9, "Ni": 0.8},
        "parameters": {"setups": {"Ni": "10", "Pt": "10"}},
    }
    [ours] = label([theirs], str(oracle)).values()
    assert ours.energy == pytest.approx(theirs.get_potential_energy(), abs=2e-3)
    np.testing.assert_allclose(ours.forces, theirs.get_forces(apply_constraint=False), atol=0.02)
    assert ours.info["is_spin_off"] == theirs.info["is_spin_off"]
