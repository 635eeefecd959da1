"""Starting structures, as `lab propose` writes them when it has no sampler."""

import re

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc100, fcc111, molecule
from ase.constraints import FixAtoms
from ase.data import covalent_radii

import lab
from lab.config.proposal import Proposal
from lab.studies.proposing import build_systems
from strategies.bonds import bonds


@pytest.fixture
def built(tmp_path):
    def build(*systems, seed=0):
        path = lab.propose({"systems": list(systems), "seed": seed}, to=tmp_path / "out.extxyz")
        return ase.io.read(path, ":")

    return build


def contact(atoms):
    """Å between the adsorbate and the slab, beyond covalent radii."""
    own, radii = atoms.get_tags() == 2, covalent_radii[atoms.numbers]
    gaps = atoms.get_all_distances(mic=True) - radii[:, None] - radii
    return gaps[own][:, ~own].min()


@pytest.mark.parametrize("name", ["start.traj", "start.cif", "POSCAR", "start.extxyz.gz"])
def test_any_structure_file_is_a_start(name, built, tmp_path):
    ase.io.write(tmp_path / name, bulk("Cu", cubic=True))
    for given in (tmp_path / name, tmp_path):
        [atoms] = built({"file": given})
        assert atoms.get_chemical_formula() == "Cu4"
        (tmp_path / "out.extxyz").unlink()


def test_nothing_of_an_old_label_reaches_a_new_structure(built, relaxations, tmp_path):
    frames = [atoms.copy() for atoms in relaxations[:12]]
    for atoms in frames:
        atoms.info.update(REF_energy=-1.0, adsorption_energy=0.3, fidelity="low", band_gap=1.0)
        atoms.arrays["REF_forces"] = np.ones((len(atoms), 3))
    ase.io.write(tmp_path / "old.extxyz", frames)
    lasts = built({"file": tmp_path / "old.extxyz", "frames": "last"})
    np.testing.assert_allclose(lasts[0].positions, frames[5].positions, atol=1e-7)
    assert [atoms.info["group"] for atoms in lasts] == ["run0Au", "run0Pt"]
    for atoms in lasts:
        assert atoms.calc is None and "REF_forces" not in atoms.arrays
        assert not {
            "REF_energy",
            "adsorption_energy",
            "fidelity",
            "band_gap",
            "core_seconds",
        } & set(atoms.info)


def test_facets_of_a_metal_match_ases(built):
    slabs = built({"bulk": "Pt"})
    assert sorted(slab.info["slab_id"].split("_")[1] for slab in slabs) == ["100", "110", "111"]
    for slab in slabs:
        assert min(slab.cell.lengths()[:2]) >= 8 and slab.cell.handedness > 0
        assert slab.cell[2, 2] - np.ptp(slab.positions[:, 2]) == pytest.approx(20)
        assert list(slab.constraints[0].index) == list(np.flatnonzero(slab.get_tags() == 0))
        distances = slab.get_all_distances(mic=True) + 9 * np.eye(len(slab))
        assert distances.min() == pytest.approx(3.92 / 2**0.5)
    for facet, theirs in ((111, fcc111), ("100", fcc100)):
        [slab], layer = (
            built({"bulk": "Pt", "miller": facet, "free_depth": 1}),
            theirs("Pt", (1, 1, 1)),
        )
        assert slab.cell.area(2) / sum(slab.get_tags()) == pytest.approx(layer.cell.area(2))


def test_both_terminations_of_a_compound_are_cut(built, tmp_path):
    ase.io.write(tmp_path / "NiAl.cif", bulk("NiAl", "cesiumchloride", a=2.88))
    slabs = built({"bulk": tmp_path / "NiAl.cif", "miller": [1, 0, 0], "width": 2})
    assert {slab.symbols[slab.positions[:, 2].argmax()] for slab in slabs} == {"Al", "Ni"}
    assert len({slab.info["slab_id"] for slab in slabs}) == len(slabs)


def test_alloys_are_all_different_and_a_longer_list_begins_alike(built):
    """Six fillings of each layer, and two registries where both are mixed: 36 + 9."""
    alloy = {"alloy": ["Ni", "Cu", "Pd"], "size": [2, 1, 2]}
    slabs = built({**alloy, "count": 45})
    assert len({slab.info["slab_id"] for slab in slabs}) == 45
    assert [s.info["sid"] for s in built({**alloy, "count": 5})] == [
        s.info["sid"] for s in slabs[:5]
    ]
    with pytest.raises(lab.InputError, match="only 45 different slabs"):
        built({**alloy, "count": 46})


@pytest.mark.parametrize(("facet", "neighbours"), [(111, [1, 2, 3, 3]), (100, [1, 2, 4])])
def test_heuristic_sites_are_top_bridge_and_hollow(built, facet, neighbours):
    placed = built({"alloy": "Pt", "facet": facet, "adsorbates": "O", "placement": "heuristic"})
    nearest = [atoms.get_distances(-1, range(len(atoms) - 1), mic=True) for atoms in placed]
    assert sorted(int((d < d.min() + 0.01).sum()) for d in nearest) == neighbours


def test_adsorbates_rest_on_the_surface_by_their_binding_atom(built):
    names = ["*OH", "CO", "NO", "CH3", "H2O", "CHO", "OCH3", "OOH", {"smiles": "*C(=O)C"}, "Au"]
    clean, *placed = built({"alloy": ["Cu", "Pt"], "adsorbates": names, "sites": 3, "clean": True})
    assert clean.info["kind"] == "slab" and len({atoms.info["sid"] for atoms in placed}) == 30
    binding = {}
    for atoms in placed:
        own = atoms[(atoms.get_tags() == 2) & (atoms.numbers > 1)]
        binding[atoms.info["adsorbate"]] = own.symbols[own.positions[:, 2].argmin()]
        assert contact(atoms) == pytest.approx(0.1, abs=1e-6)
        assert atoms.info["slab_id"] == clean.info["slab_id"]
        np.testing.assert_array_equal(atoms.positions[: len(clean)], clean.positions)
    assert list(binding.values()) == ["O", "C", "N", "C", "O", "C", "O", "O", "C", "Au"]


def test_an_adsorbate_lands_on_top_of_a_slab_that_the_cell_cuts_in_two(built, tmp_path):
    slab = fcc111("Cu", (2, 2, 3), vacuum=6, periodic=True)
    slab.set_constraint(FixAtoms(range(4)))
    slab.positions[:, 2] -= 7
    slab.wrap()
    ase.io.write(tmp_path / "POSCAR", slab)
    [atoms] = built({"file": tmp_path / "POSCAR", "adsorbates": "H"})
    assert atoms.get_distances(-1, range(12), mic=True).argmin() >= 8
    assert list(atoms.get_tags()) == [0] * 4 + [1] * 8 + [2]


def test_a_transition_state_lies_flat_with_its_bond_stretched(built, tmp_path):
    ase.io.write(tmp_path / "ts.xyz", molecule("N2"))
    given = [
        {"name": "CO", "stretch": [0, 1]},
        {"file": tmp_path / "ts.xyz", "is_ts": True, "binding": [0, 1]},
    ]
    placed = built({"alloy": "Pt", "adsorbates": given, "placement": "heuristic", "sites": 1})
    for atoms, length in zip(placed, (1.6 * 1.1503, 1.12998), strict=True):
        assert atoms.info["kind"] == "ts"
        assert atoms.get_distance(-1, -2) == pytest.approx(length, abs=1e-3)
        assert atoms.positions[-1, 2] == pytest.approx(atoms.positions[-2, 2])


def test_smiles_give_formula_charge_and_spin(built):
    molecules = built({"smiles": ["CCO", "CC(=O)[O-]", "[CH3]", "O=O", "[Na+].O", "[CH2]"]})
    found = [(m.get_chemical_formula(), m.info["charge"], m.info["spin"]) for m in molecules]
    assert found == [
        ("C2H6O", 0, 1),
        ("C2H3O2", -1, 1),
        ("CH3", 0, 2),
        ("O2", 0, 3),
        ("H2NaO", 1, 1),
        ("CH2", 0, 3),
    ]
    assert len(bonds(molecules[0])) == 8 and molecules[4].get_distances(0, [1, 2, 3]).min() > 2.4


def test_conformers_differ_and_follow_the_seed(built):
    hexane = {"smiles": "CCCCCC", "conformers": 4}
    first, again, other = ([m.get_distance(0, 5) for m in built(hexane, seed=s)] for s in (1, 1, 2))
    assert first == again != other and np.ptp(first) > 0.5 and len(first) == 4


def test_smirks_name_the_bonds_that_change():
    diels_alder = (
        "[CH2:1]=[CH:2][CH:3]=[CH2:4].[CH2:5]=[CH2:6]>>[CH2:1]1[CH:2]=[CH:3][CH2:4][CH2:5][CH2:6]1"
    )
    tautomer = "[H:1][CH2:2][CH:3]=[O:4]>>[CH2:2]=[CH:3][O:4][H:1]"
    systems = build_systems(Proposal(systems=[{"smirks": [diels_alder, tautomer]}]).systems, 0)
    assert [s.change.describe(s.atoms) for s in systems] == ["+C0-C5 +C3-C4", "+H0-O3 -H0-C1"]


@pytest.mark.parametrize(
    ("comment", "state"),
    [
        ("0 3", (0, 3)),
        ("charge -1, multiplicity 2, the anion of C(=O)H2", (-1, 2)),
        ("Charge: 1 mult: 2", (1, 2)),
        ("energy -76.3 from a run that's in charge", (None, None)),
        ('charge=1 spin=2 note="charge 5"', (1, 2)),
    ],
)
def test_the_state_in_an_xyz_comment_is_read(comment, state, built, tmp_path):
    (tmp_path / "m.xyz").write_text(f"4\n{comment}\nC 0 0 0\nO 0 0 1.2\nH 0 .9 -.6\nH 0 -.9 -.6\n")
    [atoms] = built({"file": tmp_path / "m.xyz"})
    assert (atoms.info.get("charge"), atoms.info.get("spin")) == state


def test_ases_initial_charges_and_moments_are_the_state(built, tmp_path):
    hydroxide = molecule("OH", charges=[-1, 0], magmoms=[0, 0])
    ase.io.write(tmp_path / "m.traj", [molecule("O2"), hydroxide])
    states = [
        (a.info.get("charge"), a.info.get("spin")) for a in built({"file": tmp_path / "m.traj"})
    ]
    assert states == [(None, 3), (-1, None)]


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"smiles": "C(C"}, "not valid SMILES"),
        ({"smiles": "CCO", "spin": 2}, "cannot have spin=2"),
        ({"smiles": "CCO", "conformer": 2}, "Did you mean 'conformers'"),
        ({"smiles": "CCO", "form": [[0, 9]]}, "from 0 to 8"),
        ({"smiles": "CCO", "adsorbates": "H"}, "is not a slab"),
        ({"smirks": "[CH3:2][CH:3]=[O:4]>>[CH2:2]=[CH:3][OH:4]"}, "hydrogen too"),
        ({"smirks": "[CH4:1]>>[CH3:1][CH3:2]"}, "same atoms"),
        ({"molecule": "H2O", "smiles": "O"}, "just one of"),
        ({"molecule": "water"}, "no molecule called water"),
        ({"alloy": ["Cu", "Xx"]}, "not an element"),
        ({"alloy": "Cu", "count": 10**9}, "less than or equal to 100000"),
        ({"alloy": "Cu", "adsorbates": "Zzz"}, "No adsorbate is called Zzz"),
        ({"alloy": "Cu", "adsorbates": "CO", "vacuum": 5}, "too little vacuum"),
        ({"alloy": "Cu", "adsorbates": {"name": "H2O", "stretch": [1, 2]}}, "not bonded"),
        ({"bulk": "nowhere.cif"}, "no such file"),
    ],
)
def test_a_bad_system_is_named(system, message, built, tmp_path):
    with pytest.raises(lab.InputError, match=re.escape(message)):
        built(system)
    assert not list(tmp_path.iterdir())


def test_a_reaction_file_must_hold_matching_ends(built, tmp_path):
    water = molecule("H2O")
    for frames, message in (([water], "holds 1 structures"), ([water, water[::-1]], "same order")):
        ase.io.write(tmp_path / "pair.xyz", frames)
        with pytest.raises(lab.InputError, match=message):
            built({"reaction": tmp_path / "pair.xyz"})
