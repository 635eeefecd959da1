"""Our MACE against mace-torch, with its own neighbour lists, on every path through the kernels."""

import itertools
import os

import numpy as np
import pytest
import torch
from mace.tools.torch_tools import default_dtype

import lab
from lab.model_files.mace_export import to_mace_torch
from lab.model_files.mace_layout import links
from lab.training.hardware import threads
from models.condition import Condition
from models.kernels.bilinear import Bilinear
from models.kernels.neighbour_sum import NeighbourSum
from models.mace_torch import UNSAFE_SWITCH
from models.spherical import coupling, harmonic_polynomials
from tests.mace_torch import mace_input
from tests.samples import ELEMENTS, assert_same, awkward_structures, batch_of, random_model

STRUCTURES = awkward_structures()[:5]
SHAPES = {
    "default": {},
    "element-wise first layer": {"residual_first": False},
    "density, Agnesi and ZBL": {
        "density": True,
        "distance_transform": "agnesi",
        "zbl": True,
        "residual_first": False,
    },
    "invariant, soft": {"max_l": 0, "max_ell": 2, "correlation": 2, "distance_transform": "soft"},
    "three layers of degree 2": {"max_l": 2, "max_ell": 2, "layers": 3, "radial_widths": (7, 9)},
    "one linear layer": {"layers": 1, "correlation": 1, "max_ell": 1},
}


def outputs_and_gradients(model, structures):
    predicted = model.train()(batch_of(structures, model.cutoff))
    loss = predicted.energy.square().sum() + predicted.forces.square().sum()
    return predicted.energy, predicted.forces, torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_energies_forces_and_weight_gradients(shape):
    model = random_model(**shape)
    theirs = to_mace_torch(model, Condition())
    with default_dtype("float64"):
        expected = theirs(mace_input(STRUCTURES, theirs), training=True)
    (expected["energy"].square().sum() + expected["forces"].square().sum()).backward()

    energy, forces, gradients = outputs_and_gradients(model, STRUCTURES)
    torch.testing.assert_close(energy, expected["energy"], atol=1e-9, rtol=0)
    torch.testing.assert_close(forces, expected["forces"], atol=1e-9, rtol=0)
    ours = {
        id(weight): gradient for weight, gradient in zip(model.parameters(), gradients, strict=True)
    }
    unchecked = dict(theirs.named_parameters())
    for link in links(model.network, list(range(len(ELEMENTS))), head=0):
        if link.theirs in unchecked:
            converted = ours[id(link.ours)].flatten()[link.places] / link.factor
            torch.testing.assert_close(
                converted, unchecked.pop(link.theirs).grad, atol=1e-9, rtol=1e-9
            )
    assert not [name for name, weight in unchecked.items() if weight.numel()]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_weights_convert_both_ways(shape, tmp_path):
    model = random_model(**shape)
    again = lab.load_model(lab.export(model, tmp_path / "m.model"))
    assert again.blueprint.architecture == "mace"
    assert_same(lab.predict(again, STRUCTURES), lab.predict(model, STRUCTURES), 1e-10)


def test_threads_and_the_path_for_gpus_agree(monkeypatch):
    model, structures = random_model(channels=40, max_l=2), [*STRUCTURES, STRUCTURES[1].repeat(3)]
    expected = outputs_and_gradients(model, structures)
    with threads(2):
        torch.testing.assert_close(
            outputs_and_gradients(model, structures), expected, atol=1e-9, rtol=1e-9
        )
    for kernel in (Bilinear, NeighbourSum):
        monkeypatch.setattr(kernel, "forward", kernel.portable)
    torch.testing.assert_close(
        outputs_and_gradients(model, structures), expected, atol=1e-9, rtol=1e-9
    )
    assert outputs_and_gradients(model, STRUCTURES[4:])[1].abs().max() == 0


def test_coupling_and_harmonics_are_e3nns():
    from e3nn import o3

    for degrees in itertools.product(range(6), repeat=3):
        if 2 * max(degrees) <= sum(degrees):
            np.testing.assert_allclose(
                coupling(*degrees), o3.wigner_3j(*degrees, dtype=torch.float64), atol=1e-12
            )
    direction = np.array([2.0, -3.0, 6.0]) / 7
    factors = np.r_[1, direction]
    expected = o3.spherical_harmonics([0, 1, 2, 3], torch.tensor(direction), True, "component")
    np.testing.assert_allclose(
        harmonic_polynomials(3) @ np.kron(np.kron(factors, factors), factors), expected
    )


def test_using_mace_torch_leaves_the_process_as_it_was(monkeypatch):
    monkeypatch.delenv(UNSAFE_SWITCH, raising=False)
    to_mace_torch(random_model(layers=1, max_ell=1), Condition())
    assert UNSAFE_SWITCH not in os.environ
    assert torch.get_default_dtype() == torch.float32
