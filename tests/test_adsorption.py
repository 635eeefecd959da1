"""Adsorption energies, and training on them."""

import ase.io
import polars as pl
import pytest
from ase.build import add_adsorbate, molecule

import lab
from lab.data.adsorption import AQCAT25_GAS, with_adsorption_energies
from lab.data.dataset import opened
from tests.samples import TINY, alloy_slab, relaxation


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Per slab: three frames of the clean slab, then four with CO on it. No ids."""
    frames = []
    for index in range(4):
        covered = alloy_slab(index)
        add_adsorbate(covered, molecule("CO"), 2.0, "ontop", mol_index=1)
        frames += relaxation(alloy_slab(index), 3, core_seconds=3600) + relaxation(
            covered, 4, core_seconds=3600
        )
    path = tmp_path_factory.mktemp("adsorption") / "runs.xyz"
    ase.io.write(path, frames)
    return path, [atoms.get_potential_energy() for atoms in frames]


@pytest.mark.parametrize(
    ("gas", "energy"), [(AQCAT25_GAS, -7.2654 - 7.1590), ({"CO": -2.0, "C": 9, "O": 9}, -2.0)]
)
def test_by_hand(gas, energy, runs):
    path, totals = runs
    with opened(path) as (_, frames):
        result = with_adsorption_energies(frames, frames, gas)["adsorption_energy"]
    assert result[10:14].to_list() == pytest.approx(
        [total - min(totals[7:10]) - energy for total in totals[10:14]]
    )


@pytest.mark.parametrize(
    ("gas", "message"),
    [({"C": 1.0}, "no energy for CO or for O"), ({"CO": 1.0, "OC": 2.0}, "CO and OC are both")],
)
def test_missing_or_ambiguous_references(gas, message, runs):
    with opened(runs[0]) as (_, frames), pytest.raises(lab.InputError, match=message):
        with_adsorption_energies(frames, frames, gas)


def test_the_target_decides_the_labels_and_the_bill(runs, tmp_path):
    path, totals = runs
    config = {
        "data": {"train": path, "gas_references": {"CO": -100.0}},
        "model": TINY,
        "train": {"steps": 20},
    }
    total, adsorption = (
        lab.train(config, f"train.target={name}", out=tmp_path / name)
        for name in ("total", "adsorption")
    )
    table = pl.concat([total.table, adsorption.table], how="diagonal_relaxed")
    assert table.select("n_train_frames", "label_core_hours").rows() == [(12, 12.0), (12, 21.0)]
    frame = ase.io.read(path, 3)
    assert lab.predict(total, [frame])[0] == pytest.approx(totals[3], abs=2)
    assert lab.predict(adsorption, [frame])[0] == pytest.approx(totals[3] - totals[2] + 100, abs=2)

    del config["data"]["gas_references"]
    with pytest.raises(lab.InputError, match="no training frame has an adsorption energy"):
        lab.train(config, "train.target=adsorption", out=tmp_path / "none")


def test_clean_slabs_serve_other_files_and_count_in_a_trials_identity(runs, tmp_path):
    frames = ase.io.read(runs[0], ":")
    ase.io.write(tmp_path / "val.xyz", frames[-4:])
    data = {
        "train": tmp_path / "train.xyz",
        "val": tmp_path / "val.xyz",
        "gas_references": "aqcat25",
    }
    config = {"data": data, "model": TINY, "train": {"steps": 0, "target": "adsorption"}}
    tables = []
    for _ in range(2):
        ase.io.write(tmp_path / "train.xyz", frames[:-4])
        tables.append(lab.train(config, out=tmp_path / "run").table)
        frames[-5].calc.results["energy"] -= 50
    assert tables[0]["n_train_frames"][0] == 12
    assert tables[1]["val_energy_mae"][0] > tables[0]["val_energy_mae"][0] + 30_000
