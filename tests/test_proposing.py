"""`lab propose` as users run it, and AFIR on real reactions."""

import json
import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import add_adsorbate, fcc100, molecule
from ase.constraints import FixAtoms

import lab
from benchmarks import afir
from lab.cli.main import main
from strategies.bonds import BondChange, bonds


@pytest.fixture
def proposed(tmp_path):
    def propose(systems, samplers, potential="xtb"):
        config = {"potential": potential, "systems": systems, "samplers": samplers}
        path = lab.propose(config, to=tmp_path / "out.extxyz")
        return ase.io.read(path, ":"), json.loads(Path(f"{path}.json").read_text())

    return propose


def test_afir_on_xtb_crosses_the_published_reactions_near_their_transition_states(shared, tmp_path):
    rows = afir.score("xtb", tmp_path)
    assert len(rows) == 6 and sum(row["forward"] == "reacted" for row in rows) >= 5
    assert all(6 <= row["kept"] <= 12 for row in rows)
    distances = [row["from_ts"] for row in rows if row["from_ts"] is not None]
    assert len(distances) == 4 and max(distances) < 0.3
    frames = ase.io.read(tmp_path / "afir.extxyz", ":")
    for folder, row in zip(afir.REACTIONS, rows, strict=True):
        product = ase.io.read(folder / "initial.xyz", 1)
        own = [
            f
            for f in frames
            if list(f.numbers) == list(product.numbers) and f.info["direction"] == "forward"
        ]
        assert any(not BondChange.between(f, product).pairs for f in own) == (
            row["forward"] == "reacted"
        )


@pytest.mark.parametrize("change", ["form", "break"])
def test_afir_changes_a_bond_across_the_periodic_boundary(change, proposed, tmp_path):
    slab = fcc100("Cu", (5, 2, 2), vacuum=6, periodic=True)
    slab.set_constraint(FixAtoms(range(10)))
    for column in (0, 3 if change == "form" else 4):
        add_adsorbate(slab, "Ag", 1.9, "hollow", offset=(column, 0))
    slab.info = {}
    slab.wrap()
    ase.io.write(tmp_path / "slab.extxyz", slab)
    system = {"file": tmp_path / "slab.extxyz", change: [[20, 21]]}
    frames, report = proposed([system], [{"afir": {"direction": "forward"}}], "emt")
    assert slab.get_distance(20, 21) > 7 and report["walkers"][0]["outcome"] == "reacted"
    assert ((20, 21) in bonds(slab), (20, 21) in bonds(frames[-1])) == (
        change == "break",
        change == "form",
    )
    # The short way is through the boundary, so joining them takes the two further apart in the
    # cell.
    assert (frames[-1].get_distance(20, 21) > slab.get_distance(20, 21)) == (change == "form")


def test_afir_from_smirks_goes_there_and_back(proposed):
    frames, report = proposed(
        {"smirks": "[H:1][O:2][CH:3]=[CH2:4]>>[O:2]=[CH:3][CH2:4][H:1]"}, "afir"
    )
    [walker] = report["walkers"]
    assert (walker["forward"], walker["bonds"]) == ("reacted", "+H0-C3 -H0-O1")
    assert {atoms.info["direction"] for atoms in frames} == {"forward", "reverse"}
    assert len({atoms.info["group"] for atoms in frames}) == 1


def test_exploring_finds_the_enol_of_acetaldehyde_and_reports_each_reaction_once(proposed):
    frames, report = proposed({"molecule": "CH3CHO"}, {"afir": {"explore": 12}})
    reactions = report["reactions"]
    assert len(report["walkers"]) == 12 and len(reactions) >= 2
    assert len({found["product"] for found in reactions}) == len(reactions)
    assert sum(bool(re.fullmatch(r"\+O0-H[456] -C3-H[456]", r["bonds"])) for r in reactions) == 1
    for found in reactions:
        last = [atoms for atoms in frames if atoms.info["sid"].startswith(found["name"] + "-")][-1]
        assert BondChange.between(molecule("CH3CHO"), last).describe(last) == found["bonds"]
        assert found["highest_energy"] >= found["reaction_energy"]


def test_a_geodesic_goes_round_where_a_line_would_go_through(proposed, tmp_path):
    reactant = molecule("HCN")
    product = reactant.copy()
    product.positions[2] = 0.01, 0, 1.66
    ase.io.write(tmp_path / "pair.xyz", [reactant, product])
    frames, _ = proposed({"reaction": tmp_path / "pair.xyz"}, "geodesic", potential=None)
    assert len(frames) == 10 and min(f.get_distances(2, [0, 1]).min() for f in frames) > 0.9
    for ours, given in ((frames[0], reactant), (frames[-1], product)):
        np.testing.assert_allclose(ours.get_all_distances(), given.get_all_distances(), atol=1e-6)


def test_a_geodesic_through_a_transition_state_has_omol25s_19_frames(shared, proposed, tmp_path):
    folder = shared / "reactions-ml-fsm" / "03_ethanal"
    (reactant, product), state = (
        ase.io.read(folder / "initial.xyz", ":"),
        ase.io.read(folder / "ts.xyz"),
    )
    ase.io.write(tmp_path / "three.xyz", [reactant, state, product], format="xyz")
    frames, _ = proposed({"reaction": tmp_path / "three.xyz"}, "geodesic")
    assert len(frames) == 19
    np.testing.assert_allclose(frames[9].get_all_distances(), state.get_all_distances(), atol=1e-6)


def test_the_command_finds_paths_beside_its_config_and_repeats_itself(
    trained, relaxations, tmp_path, monkeypatch
):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "run").symlink_to(trained.folder)
    ase.io.write(tmp_path / "project" / "start.extxyz", relaxations[0])
    (tmp_path / "project" / "p.yaml").write_text(
        "potential: run\nsystems: [{file: start.extxyz}]\n"
        "samplers: [{md: {temperature: 900, steps: 20}}, {afir: {explore: 1, max_force: 0.4}}]\n"
    )
    monkeypatch.chdir(tmp_path)
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        words = ["propose", "project/p.yaml", "samplers.0.md.walkers=2", f"seed={seed}"]
        assert main([*words, "--to", f"{name}.extxyz"]) == 0
    a, b, c = (Path(f"{name}.extxyz").read_text() for name in "abc")
    assert a == b != c and a.count("kind=md") == 4 and "kind=afir" in a
    assert all(atoms.calc is None for atoms in ase.io.read("a.extxyz", ":"))


@pytest.mark.parametrize(
    ("samplers", "potential", "message"),
    [
        ("md", None, "md needs a `potential`"),
        ("dynamics", "xtb", "is not a sampler"),
        ({"md": {"temprature": 1}}, "xtb", "unknown key 'samplers.md.temprature'. Did you mean"),
        ({"md": {"steps": 0}}, "xtb", "samplers.md.steps"),
        ("geodesic", "xtb", "applies to none"),
        (["md", "md"], "xtb", "the same walks"),
        ("md", "vasp", "too dear to throw away"),
        ("md", "emt", "EMT has no S"),
        ("md", "nonsense", "is not an oracle"),
    ],
)
def test_a_bad_proposal_is_named(samplers, potential, message, proposed, tmp_path):
    with pytest.raises(lab.InputError, match=re.escape(message)):
        proposed({"molecule": "SH2"}, samplers, potential)
    assert not list(tmp_path.iterdir())


def test_a_model_is_not_asked_about_elements_that_it_never_saw(trained, proposed):
    with pytest.raises(lab.InputError, match="SH2: the model never saw H, S"):
        proposed({"molecule": "SH2"}, "md", trained.folder)


def test_the_starting_file_is_not_overwritten(tmp_path):
    ase.io.write(tmp_path / "start.xyz", molecule("H2O"))
    for source in (tmp_path / "start.xyz", tmp_path, tmp_path / "*.xyz"):
        with pytest.raises(lab.InputError, match="one of the starting"):
            lab.propose(
                {"systems": {"file": source}, "samplers": "rattle"}, to=tmp_path / "start.xyz"
            )
