"""What any architecture must satisfy. Registering one in TRAINABLE adds it here."""

import copy

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import lab
from models.architectures import TRAINABLE
from tests.samples import awkward_structures, batch_of, random_model

STRUCTURES = awkward_structures()
structures = st.sampled_from(STRUCTURES)
seeds = st.integers(0, 1000)


@pytest.fixture(scope="module", params=TRAINABLE)
def model(request):
    return random_model(request.param)


def predicted(model, atoms):
    (energy,), (forces,) = lab.predict(model, [atoms])
    return energy, forces


@pytest.mark.parametrize("atoms", STRUCTURES)
def test_graphs_hold_the_pairs_that_ase_finds(atoms):
    lengths = batch_of([atoms], 4.0).vectors.norm(dim=1).repeat(2)
    np.testing.assert_allclose(np.sort(lengths), np.sort(neighbor_list("d", atoms, 4.0)))


@pytest.mark.parametrize("atoms", STRUCTURES[:4])
def test_forces_are_the_energys_gradient(model, atoms):
    if not model.conservative:
        pytest.skip("direct forces")
    atoms = atoms.copy()
    atoms.calc = lab.calculator(model)
    assert np.abs(atoms.get_forces()).max() > 1e-3
    np.testing.assert_allclose(
        atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-6, rtol=1e-6
    )


def test_stress_is_the_energys_strain_derivative(model):
    if "stress" not in model.outputs:
        pytest.skip("no stress")
    atoms = STRUCTURES[1].copy()
    atoms.calc = lab.calculator(model)
    np.testing.assert_allclose(
        atoms.get_stress(), calculate_numerical_stress(atoms, 1e-5), atol=1e-7, rtol=1e-5
    )


@given(atoms=structures, seed=seeds, mirror=st.booleans())
def test_rotation_and_reflection(model, atoms, seed, mirror):
    matrix = Rotation.random(rng=seed).as_matrix() * (-1 if mirror else 1)
    turned = Atoms(atoms.numbers, atoms.positions @ matrix, cell=atoms.cell @ matrix, pbc=atoms.pbc)
    (energy, forces), (turned_energy, turned_forces) = (
        predicted(model, atoms),
        predicted(model, turned),
    )
    assert turned_energy == pytest.approx(energy, abs=1e-9)
    np.testing.assert_allclose(turned_forces, forces @ matrix, atol=1e-9)


@given(atoms=structures, seed=seeds)
def test_translation_wrapping_and_permutation(model, atoms, seed):
    random = np.random.default_rng(seed)
    order = random.permutation(len(atoms))
    moved = atoms[order]
    moved.positions += (
        random.normal(0, 20, 3) + (random.integers(-3, 4, (len(atoms), 3)) * atoms.pbc) @ atoms.cell
    )
    (energy, forces), (moved_energy, moved_forces) = (
        predicted(model, atoms),
        predicted(model, moved),
    )
    assert moved_energy == pytest.approx(energy, abs=1e-9)
    np.testing.assert_allclose(moved_forces, forces[order], atol=1e-9)


@given(chosen=st.lists(structures, min_size=2, max_size=5))
def test_structures_in_a_batch_do_not_interact(model, chosen):
    for atoms, energy, forces in zip(chosen, *lab.predict(model, chosen), strict=True):
        alone_energy, alone_forces = predicted(model, atoms)
        assert energy == pytest.approx(alone_energy, abs=1e-10)
        np.testing.assert_allclose(forces, alone_forces, atol=1e-10)


@pytest.mark.parametrize("atoms", STRUCTURES[1:4])
def test_a_small_cell_equals_its_supercell(model, atoms):
    repeats = 1 + atoms.pbc
    (energy, forces), (large_energy, large_forces) = (
        predicted(model, atoms),
        predicted(model, atoms.repeat(repeats)),
    )
    assert large_energy == pytest.approx(energy * repeats.prod(), abs=1e-8)
    np.testing.assert_allclose(large_forces, np.tile(forces, (repeats.prod(), 1)), atol=1e-9)


def test_nothing_jumps_at_the_cutoff(model):
    inside, outside = (
        predicted(model, Atoms("CO", [(0, 0, 0), (model.cutoff + d, 0, 0)])) for d in (-1e-4, 1e-4)
    )
    assert inside[0] == pytest.approx(outside[0], abs=1e-8)
    np.testing.assert_allclose(inside[1], outside[1], atol=1e-5)


def test_weight_gradients_of_forces_match_finite_differences(model):
    model, batch = copy.deepcopy(model).train(), batch_of(STRUCTURES, model.cutoff)

    def loss():
        return model(batch).forces.square().sum()

    generator = torch.Generator().manual_seed(1)
    for weight, gradient in zip(
        model.parameters(), torch.autograd.grad(loss(), list(model.parameters())), strict=True
    ):
        step = 1e-6 * torch.randn(weight.shape, generator=generator, dtype=weight.dtype)
        weight.data += step
        above = loss().item()
        weight.data -= 2 * step
        below = loss().item()
        weight.data += step
        assert (above - below) / 2 == pytest.approx(
            (gradient * step).sum().item(), rel=1e-5, abs=1e-12
        )


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(model):
    def gradients(device):
        moved = copy.deepcopy(model).to(device).train()
        batch = batch_of(STRUCTURES, model.cutoff)
        predicted = moved(batch._make(x.to(device) if torch.is_tensor(x) else x for x in batch))
        loss = predicted.energy.sum() + predicted.forces.square().sum()
        return [g.cpu() for g in torch.autograd.grad(loss, list(moved.parameters()))]

    torch.testing.assert_close(gradients("cuda"), gradients("cpu"), atol=1e-9, rtol=1e-9)
