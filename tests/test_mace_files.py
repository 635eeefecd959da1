"""mace-torch's `.model` files: those that it writes, those that we write, and impostors."""

import functools
import http.server
import os
import pickle
import subprocess
import sys
import threading

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import lab
from lab.model_files import foundation
from models.condition import Condition
from tests.mace_torch import mace_predictions
from tests.samples import assert_same, awkward_structures, random_model

STRUCTURES = awkward_structures()[:4]
RESIDUAL, DENSITY = "RealAgnosticResidualInteractionBlock", "RealAgnosticDensity{}InteractionBlock"
MPA = (
    f"--model ScaleShiftMACE --interaction_first {DENSITY.format('')} --interaction"
    f" {DENSITY.format('Residual')} --distance_transform Agnesi --pair_repulsion --num_radial_basis"
    " 10 --r_max 6"
)
# The foundation models' architectures, but narrow. "fast": whether our own MACE covers it.
ARCHITECTURES = {
    "MP-0 small": (
        (
            f"--model ScaleShiftMACE --interaction_first {RESIDUAL} --max_L 0 --num_radial_basis 10"
            " --r_max 6"
        ),
        True,
    ),
    "MP-0 medium": (
        (
            f"--model ScaleShiftMACE --interaction_first {RESIDUAL} --max_L 1 --num_radial_basis 10"
            " --r_max 6"
        ),
        True,
    ),
    "MP-0 large": (
        (
            f"--model ScaleShiftMACE --interaction_first {RESIDUAL} --max_L 2 --num_radial_basis 10"
            " --r_max 4.5"
        ),
        True,
    ),
    "MPA-0 and OMAT": (f"{MPA} --max_L 1", True),
    "OMAT small": (f"{MPA} --max_L 0 --default_dtype float32", True),
    "OFF": ("--model MACE --max_L 1 --r_max 5", True),
    "two heads": (f"{MPA} --max_L 1 --config heads.yaml", True),
    "tanh readout": ("--gate tanh --max_L 1 --max_ell 2", False),
    "non-linear interaction": (
        (
            "--interaction RealAgnosticResidualNonLinearInteractionBlock --max_L 1 --max_ell 2"
            " --use_agnostic_product True"
        ),
        False,
    ),
}


@pytest.fixture(scope="module")
def training_folder(tmp_path_factory):
    """Dimers of 89 elements, with arbitrary labels."""
    folder, random = tmp_path_factory.mktemp("mace"), np.random.default_rng(0)
    frames = []
    for number in (*range(1, 84), *range(89, 95)):
        atoms = Atoms([number, 8], [(0, 0, 0), (1.9, 0.3, 0)])
        atoms.calc = SinglePointCalculator(
            atoms, energy=random.normal(-8), forces=random.normal(size=(2, 3))
        )
        frames.append(atoms)
    ase.io.write(folder / "train.xyz", frames)
    keys = "train_file: train.xyz, valid_file: train.xyz, energy_key: energy, forces_key: forces"
    (folder / "heads.yaml").write_text(
        f"heads:\n  pbe: {{{keys}, E0s: average}}\n  scan: {{{keys}, E0s: average}}\n"
    )
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_models_from_mace_run_train_predict_the_same_here_and_back(
    name, training_folder, tmp_path, caplog
):
    options, fast = ARCHITECTURES[name]
    common = (
        "--name m --train_file train.xyz --valid_file train.xyz --energy_key energy --forces_key"
        " forces --E0s average --num_channels 8 --max_num_epochs 1 --batch_size 30"
        " --valid_batch_size 89 --plot False"
    )
    command = [
        sys.executable,
        "-m",
        "mace.cli.run_train",
        *f"{common} {options}".split(),
        "--work_dir",
        tmp_path,
    ]
    subprocess.run(command, cwd=training_folder, check=True, capture_output=True)
    path = tmp_path / "m.model"

    model = lab.load_model(path)
    assert len(model.domain.elements) == 89
    assert ("mace-torch runs it" not in caplog.text) == fast
    tolerance = 1e-4 if "float32" in options else 1e-9
    for head in ("pbe", "scan") if "heads" in options else (None,):
        expected = mace_predictions(path, STRUCTURES, head=head or "Default")
        assert_same(lab.predict(model, STRUCTURES, fidelity=head), expected, tolerance)
        back = lab.export(model, tmp_path / "back.model", fidelity=head)
        assert_same(mace_predictions(back, STRUCTURES), expected, tolerance)

    tuning = {"data": {"train": training_folder / "train.xyz"}, "init": path, "train": {"steps": 3}}
    tuned = lab.train(tuning, out=tmp_path / "tuned")
    assert not np.allclose(
        lab.predict(tuned, STRUCTURES)[1][0], lab.predict(model, STRUCTURES)[1][0]
    )


def test_export_folds_in_the_chosen_condition(tmp_path):
    conditions = Condition("high", False), Condition("low", True)
    model = random_model(conditions=conditions, conditioning="input", max_ell=2)
    energies = []
    for name in ("high", "low"):
        path = lab.export(model, tmp_path / f"{name}.model", fidelity=name)
        energies.append(mace_predictions(path, STRUCTURES))
        assert_same(energies[-1], lab.predict(model, STRUCTURES, fidelity=name), 1e-9)
    assert_same(lab.predict(path, STRUCTURES, fidelity="low"), energies[-1], 1e-9)
    assert not np.allclose(energies[0][1][0], energies[1][1][0], atol=1e-5)
    with pytest.raises(lab.InputError, match="never saw fidelity=medium"):
        lab.export(model, tmp_path / "x.model", fidelity="medium")


def test_conditioning_of_every_layer_is_not_exported_wrongly(tmp_path):
    with pytest.raises(lab.InputError, match="cannot be folded"):
        lab.export(random_model(conditioning="every_layer"), tmp_path / "x.model")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_lammps_converter_accepts_an_export(trained, tmp_path):
    path = lab.export(trained, tmp_path / "m.model")
    subprocess.run(
        [sys.executable, "-m", "mace.cli.create_lammps_model", path],
        check=True,
        capture_output=True,
    )
    compiled = torch.jit.load(f"{path}-lammps.pt")
    assert compiled.atomic_numbers.tolist() == sorted(
        lab.load_model(trained).domain.trained_elements
    )


def test_other_coupling_paths_are_converted(tmp_path):
    """As in models trained with cuEquivariance, whose U tensors have fewer, mixed paths."""
    model = random_model(max_ell=2)
    path = lab.export(model, tmp_path / "m.model")
    module = torch.load(path, weights_only=False)
    contraction = module.products[0].symmetric_contractions.contractions[1]
    size = contraction.U_matrix_3.shape[-1]
    turn = torch.linalg.qr(
        torch.randn(size, size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ).Q
    contraction.U_matrix_3 = contraction.U_matrix_3 @ turn
    contraction.weights_max.data = turn.T @ contraction.weights_max.data
    torch.save(module, path)
    assert_same(lab.predict(path, STRUCTURES), lab.predict(model, STRUCTURES), 1e-9)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("writer", ["torch", "pickle"])
@pytest.mark.parametrize("payload", ["mkdir", "eval", "numpy"])
def test_a_hostile_pickle_is_refused_and_runs_nothing(writer, payload, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # as after `import mace`
    trace, path = tmp_path / "ran", tmp_path / "x.model"
    hostile = {
        "mkdir": Calls(os.mkdir, str(trace)),
        "eval": Calls(eval, f"open({str(trace)!r}, 'w')"),
        "numpy": Calls(np.savetxt, str(trace), [1]),  # from a package that real models do name
    }[payload]
    if writer == "torch":
        torch.save(hostile, path)
    else:
        path.write_bytes(pickle.dumps(hostile))
    with pytest.raises(lab.InputError, match=r"x\.model"):
        lab.load_model(path)
    assert not trace.exists()


def test_a_foundation_model_is_fetched_once_by_name(tmp_path, monkeypatch):
    model = random_model(max_ell=1)
    lab.export(model, tmp_path / "served" / "mace-mpa-0-medium.model")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(
            foundation.FOUNDATION_MODELS, "mace-mpa-0", f"{address}/mace-mpa-0-medium.model"
        )
        monkeypatch.setitem(foundation.FOUNDATION_MODELS, "mace-mp-0", f"{address}/absent.model")
        lab.load_model("mace-mpa-0")
        with pytest.raises(lab.InputError, match="Could not download mace-mp-0"):
            lab.load_model("mace-mp-0")
        server.shutdown()
    assert [path.name for path in (tmp_path / "cache" / "mace").iterdir()] == [
        "macempa0mediummodel"
    ]
    assert_same(lab.predict("mace-mpa-0", STRUCTURES), lab.predict(model, STRUCTURES), 1e-9)


def test_foundation_addresses_are_mace_torchs():
    from mace.calculators.foundations_models import mace_mp_urls, mace_off_urls

    assert set(foundation.FOUNDATION_MODELS.values()) <= {
        *mace_mp_urls.values(),
        *mace_off_urls.values(),
    }
