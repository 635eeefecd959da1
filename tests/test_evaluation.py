"""`lab eval`, the calculator and batched prediction."""

import json

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.verlet import VelocityVerlet

import lab
from lab.evaluation.slices import material_class


@pytest.fixture
def perturbed(trained, relaxations, tmp_path):
    """The model's own labels; those with a Pt adatom are off by 0.2 eV and 0.03 eV/Å along x."""
    frames = [atoms.copy() for atoms in relaxations]
    for atoms, energy, forces in zip(frames, *lab.predict(trained, frames), strict=True):
        off = atoms.info["adsorbate"] == "Pt"
        forces[:4] = 99
        atoms.info["site"] = "top" if off else "hollow"
        atoms.calc = SinglePointCalculator(
            atoms, energy=energy + 0.2 * off, forces=forces + np.array([0.03 * off, 0, 0])
        )
    ase.io.write(tmp_path / "a.traj", frames)
    return tmp_path / "a.traj"


def test_errors_worked_out_by_hand(trained, perturbed):
    result = lab.eval(
        trained, perturbed, by=["adsorbate", "site", "force_percentile", "material", "new_elements"]
    )
    names = (
        "frames",
        "energy_mae",
        "energy_mae_per_atom",
        "force_mae",
        "force_rmse",
        "energy_within_threshold",
    )
    assert [result[name] for name in names] == pytest.approx(
        [96, 100, 100 / 9, 5, 30 / 6**0.5, 0.5], abs=1e-2
    )
    slices = {name: {row["value"]: row for row in rows} for name, rows in result["slices"].items()}
    assert slices["adsorbate"]["Au"]["force_mae"] == pytest.approx(0, abs=1e-2)
    assert slices["site"]["top"]["force_mae"] == pytest.approx(10, abs=1e-2)
    assert [row["frames"] for row in slices["force_percentile"].values()] == [24, 24, 24, 14, 9, 1]
    assert (list(slices["material"]), list(slices["new_elements"])) == (["metal"], [False])
    with pytest.raises(lab.InputError, match="No frame has 'colour'"):
        lab.eval(trained, perturbed, by="colour")


def test_the_command_prints_json_or_a_table(trained, perturbed, cli):
    assert json.loads(cli("eval", trained.folder, perturbed, "--json").stdout)[
        "energy_mae"
    ] == pytest.approx(100, abs=0.01)
    assert (
        "hollow      48" in cli("eval", trained.folder / "model", perturbed, "--by", "site").stdout
    )


def test_material_classes():
    materials = {29, 78}, {29, 14}, {22, 8}, {26, 14, 8}, {6, 1, 7}
    assert list(map(material_class, materials)) == [
        "metal",
        "metalloid",
        "non-metal",
        "both",
        "organic",
    ]


def test_data_that_the_model_cannot_score(trained, demo_stores, slab_file):
    with pytest.raises(lab.InputError, match="never saw O"):
        lab.eval(trained, demo_stores["high"])
    with pytest.raises(lab.InputError, match="never saw fidelity 'low'"):
        lab.eval(trained, slab_file, fidelity="low")
    with pytest.raises(lab.InputError, match="is not a model"):
        lab.eval(slab_file.parent, slab_file)


def test_the_calculator_conserves_energy(trained, relaxations):
    atoms = relaxations[0].copy()
    atoms.calc = lab.calculator(lab.load_model(trained))
    start = atoms.get_total_energy()
    VelocityVerlet(atoms, 2 * units.fs).run(50)
    assert atoms.get_kinetic_energy() > 0.01
    assert atoms.get_total_energy() == pytest.approx(start, abs=5e-4)


def test_no_structures_and_broken_ones(trained):
    assert lab.predict(trained, [])[1] == []
    with pytest.raises(lab.InputError, match="structure 1: its positions or cell hold NaN"):
        lab.predict(trained, [Atoms("Cu"), Atoms("Cu", [(np.nan, 0, 0)])])
