"""The engine and the samplers, against ASE, conservation laws and the papers' rules."""

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixedPlane, Hookean
from ase.md.verlet import VelocityVerlet
from ase.optimize import LBFGS
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import lab
from models.ase_potential import CalculatorPotential
from strategies.bonds import BondChange
from strategies.geometry import MinimumImage, rmsd
from strategies.samplers import engine
from strategies.samplers.md import Dynamics
from strategies.samplers.path_frames import informative_frames
from strategies.samplers.rattling import BoltzmannRattling, Rattling
from strategies.samplers.registry import SAMPLERS
from strategies.samplers.relaxation import Relaxation
from strategies.samplers.walker import Visit
from strategies.systems.system import System
from tests.samples import PLAIN, alloy_slab, awkward_structures, random_model

EMT_POTENTIAL = CalculatorPotential(lambda atoms: setattr(atoms, "calc", EMT()))


def adslab(index=0):
    slab = alloy_slab(index)
    add_adsorbate(slab, "Au", 2.2, (0.7, 0.4))
    slab.info = {}
    return slab


def as_system(atoms, name="start"):
    return System(name, atoms, atoms.symbols == "Au")


def run(sampler, systems, potential=EMT_POTENTIAL, seed=0, **options):
    systems = [s if isinstance(s, System) else as_system(s, f"s{i}") for i, s in enumerate(systems)]
    walkers = [walker for system in systems for walker in sampler.send_out(system, seed)]
    ended = list(engine.run_walkers(walkers, potential, lambda atoms: PLAIN, **options))
    assert len(ended) == len(walkers)
    return walkers


def frames(walker):
    return [walker.kept[step] for step in sorted(walker.kept)]


def test_nve_conserves_energy_and_follows_ases_verlet():
    [walker] = run(Dynamics(temperature=600, steps=200, timestep=2, ensemble="nve"), [adslab()])
    kept = frames(walker)
    potential = np.array([atoms.info["predicted_energy"] for atoms in kept])
    total = potential + [atoms.get_kinetic_energy() for atoms in kept]
    assert np.ptp(total) < 2e-3 < 0.1 < np.ptp(potential)
    theirs = kept[0].copy()
    theirs.calc = EMT()
    VelocityVerlet(theirs, 2 * units.fs).run(50)
    np.testing.assert_allclose(theirs.positions, kept[5].positions, atol=1e-8)


def test_nve_conserves_a_models_energy_with_an_error_of_second_order(trained):
    model, drifts = lab.load_model(trained.folder), []
    for timestep in (4, 2):
        settings = Dynamics(
            temperature=900, steps=240 // timestep, timestep=timestep, ensemble="nve", every=1
        )
        [walker] = (w for w in settings.send_out(as_system(adslab()), 0))
        walker.rng = np.random.default_rng(0)
        list(engine.run_walkers([walker], model, lambda atoms: PLAIN))
        drifts.append(
            np.std([a.info["predicted_energy"] + a.get_kinetic_energy() for a in frames(walker)])
        )
    assert drifts[1] < 1e-3
    assert 3 < drifts[0] / drifts[1] < 5


class Springs:
    """Each atom on its own spring: equipartition gives both of its temperatures exactly."""

    cutoff, device = 0.0, torch.device("cpu")

    def __call__(self, batch, outputs):
        offsets = batch.positions - 10 * (batch.positions / 10).round()
        return type(
            "P", (), {"energy": batch.sum_atoms((offsets**2).sum(1)), "forces": -2 * offsets}
        )


def spring_lattice():
    atoms = Atoms("HCOCuPt" * 4, [(10 * i, 0, 0) for i in range(20)])
    atoms.set_constraint(FixAtoms([0, 1]))
    return atoms


def test_langevin_holds_its_temperature():
    sampler = Dynamics(temperature=700, steps=600, timestep=2, friction=0.03, walkers=16)
    late = [
        a for walker in run(sampler, [spring_lattice()], Springs()) for a in frames(walker)[15:]
    ]
    kinetic = np.mean([atoms.get_temperature() for atoms in late])
    configurational = np.mean([a.info["predicted_energy"] for a in late]) / (27 * units.kB)
    assert kinetic == pytest.approx(700, rel=0.04)
    assert configurational == pytest.approx(700, rel=0.06)


def test_a_ramp_is_followed():
    sampler = Dynamics(temperature=[100, 1100], steps=400, friction=0.2, walkers=16, every=100)
    walkers = run(sampler, [spring_lattice()], Springs())
    reached = np.mean([[a.get_temperature() for a in frames(w)] for w in walkers], axis=0)
    np.testing.assert_allclose(reached, [350, 600, 850, 1100], rtol=0.15)


def test_relaxations_end_where_ases_do():
    starts = [adslab(index) for index in range(4)] + [bulk("Cu", cubic=True) * (2, 1, 1)]
    starts[-1].rattle(0.1, seed=1)
    starts[-1].set_constraint(FixAtoms([0]))
    for start, walker in zip(starts, run(Relaxation(fmax=1e-3, keep="last"), starts), strict=True):
        theirs = start.copy()
        theirs.calc = EMT()
        optimiser = LBFGS(theirs, logfile=None)
        optimiser.run(1e-3)
        [ours] = frames(walker)
        assert walker.outcome == "converged"
        assert walker.step <= 1.5 * optimiser.nsteps
        assert ours.info["predicted_energy"] == pytest.approx(
            theirs.get_potential_energy(), abs=1e-4
        )
        np.testing.assert_allclose(ours.positions, theirs.positions, atol=0.02)


def test_the_first_k_frames_begin_the_whole_relaxation():
    [short], [whole] = (run(Relaxation(steps=k), [adslab()]) for k in (4, 300))
    assert (short.outcome, len(short.kept), short.name) == ("cut", 4, whole.name)
    np.testing.assert_array_equal(frames(short)[0].positions, adslab().positions)
    for ours, theirs in zip(frames(short), frames(whole), strict=False):
        np.testing.assert_array_equal(ours.positions, theirs.positions)


QUICK = {
    "md": {"steps": 20, "temperature": 900},
    "afir": {"max_force": 1.0, "stage_steps": 5},
    "relax": {"steps": 8},
    "boltzmann": {"candidates": 10},
    "geodesic": {"between": 2},
}


def constrained_reaction():
    start = adslab()
    start.set_constraint([FixAtoms(range(4)), FixCartesian([4], mask=(True, False, True))])
    end = start.copy()
    end.positions[-1] += 1.0, 0.8, 0
    return System(
        "hop", start, start.symbols == "Au", change=BondChange.of([(7, 8)], []), later=(end,)
    )


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler_keeps_constraints_records_origins_and_repeats_from_its_seed(name):
    sampler, system = SAMPLERS[name](**QUICK.get(name, {})), constrained_reaction()
    first, again, other = (frames(run(sampler, [system], seed=seed)[0]) for seed in (3, 3, 4))
    moves = np.array([atoms.positions for atoms in first]) - system.atoms.positions
    assert not moves[:, :4].any() and not moves[:, 4, [0, 2]].any()
    assert np.abs(moves[:, -1]).max() > 0.01
    for atoms, twin in zip(first, again, strict=True):
        np.testing.assert_array_equal(atoms.positions, twin.positions)
        assert [atoms.info[key] for key in ("sampler", "parent", "seed")] == [name, "hop", 3]
        assert atoms.calc is None and len(atoms.constraints) == 2
    assert len({atoms.info["step"] for atoms in first}) == len(first)
    is_random = name in ("md", "rattle", "boltzmann", "afir")
    assert np.allclose(first[-1].positions, other[-1].positions) != is_random


def test_md_keeps_bond_lengths_planes_and_springs_and_still_conserves_energy():
    start = adslab()
    start.set_constraint(
        [FixBondLength(4, 8), FixedPlane(5, (0, 0, 1)), Hookean(4, 6, k=3.0, rt=2.0)]
    )
    kept = frames(run(Dynamics(temperature=600, steps=100, ensemble="nve"), [start])[0])
    np.testing.assert_allclose([a.get_distance(4, 8) for a in kept], start.get_distance(4, 8))
    np.testing.assert_allclose([a.positions[5, 2] for a in kept], start.positions[5, 2])
    assert np.ptp([a.info["predicted_energy"] + a.get_kinetic_energy() for a in kept]) < 5e-3


def test_batched_walkers_with_reused_lists_see_the_models_own_energies(monkeypatch):
    model, lists, batches = random_model(), [], []
    model.scales.fill_(0.02)
    near_pairs = engine.near_pairs
    monkeypatch.setattr(engine, "near_pairs", lambda *a: lists.append(1) or near_pairs(*a))
    model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0].conditions)))
    sampler = Dynamics(temperature=2000, steps=40, every=5)
    walkers = run(sampler, awkward_structures(), model, at_once=4)
    assert max(batches) == 4 and len(batches) < sum(walker.step for walker in walkers) / 2
    assert len(walkers) < len(lists) < sum(walker.step for walker in walkers) / 4
    kept = [atoms for walker in walkers for atoms in frames(walker)]
    energies = [atoms.info["predicted_energy"] for atoms in kept]
    np.testing.assert_allclose(lab.predict(model, kept)[0], energies, atol=1e-10)


def test_a_waiting_walker_takes_the_place_of_one_that_ends():
    sizes = []

    def counting(batch, outputs):
        sizes.append(len(batch.conditions))
        return Springs()(batch, outputs)

    counting.cutoff, counting.device = Springs.cutoff, Springs.device
    system = as_system(spring_lattice())
    lengths = [29, 9, 9, 9]
    walkers = [next(Dynamics(steps=n).send_out(system, seed)) for seed, n in enumerate(lengths)]
    list(engine.run_walkers(walkers, counting, lambda atoms: PLAIN, at_once=2))
    assert sizes == [2] * 30


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (lambda f, x: f * np.nan, "the potential gave no number"),
        (lambda f, x: f + 1e4, "forces exploded"),
        (lambda f, x: f + 50, "atoms flew apart"),
        (lambda f, x: 0.5 * (x.mean(0) - x), "atoms overlapped"),
    ],
)
def test_a_walker_that_goes_wrong_stops_alone_and_keeps_its_last_sound_frames(fault, outcome):
    class Treacherous(Springs):
        calls = 0

        def __call__(self, batch, outputs):
            self.calls += 1
            predicted, own = super().__call__(batch, outputs), batch.numbers == 2
            if self.calls > 15 and own.any():
                predicted.forces[own] = fault(predicted.forces[own], batch.positions[own])
            return predicted

    doomed = Atoms("He2", [(0, 0, 0), (10, 0, 0)])
    sampler = Dynamics(steps=200, every=100, friction=1e-4)
    sound, stopped = run(sampler, [spring_lattice(), doomed], Treacherous())
    [alone] = run(sampler, [spring_lattice()], Springs())
    assert (sound.outcome, stopped.outcome) == ("finished", outcome)
    np.testing.assert_array_equal(frames(sound)[-1].positions, frames(alone)[-1].positions)
    assert [atoms.info["stopped_by"] for atoms in frames(stopped)] == [outcome] * 3
    assert max(stopped.kept) >= stopped.step - 2
    assert all(0.5 < atoms.get_distance(0, 1) < 20 for atoms in frames(stopped))


def test_rattling_has_its_width_and_can_spare_the_slab():
    start = adslab()
    for atoms, moving in (("all", slice(4, None)), ("adsorbate", slice(8, None))):
        [walker] = run(Rattling(count=400, sigma=0.1, atoms=atoms), [start])
        moves = np.array([frame.positions for frame in frames(walker)]) - start.positions
        assert moves[:, moving].std() == pytest.approx(0.1, rel=0.06)
        assert not moves[:, : moving.start].any()


def test_rattling_leaves_no_overlap():
    [walker] = run(Rattling(count=200, sigma=0.3), [molecule("H2")])
    assert min(atoms.get_distance(0, 1) for atoms in frames(walker)) >= 0.5


def test_boltzmann_rattling_draws_from_the_weighted_distribution():
    """A Gaussian, weighted by the energy of a spring, is a narrower Gaussian."""
    atom, sigma, temperature = Atoms("Cu"), 0.2, 900
    sampler = BoltzmannRattling(count=3, candidates=100, sigma=sigma, temperature=temperature)
    kept = [a.positions for walker in run(sampler, [atom] * 64, Springs()) for a in frames(walker)]
    expected = (sigma**-2 + 2 / (units.kB * temperature)) ** -0.5
    assert np.std(kept) == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize(
    ("force", "spacing"), [(0.7, 0.03), (0.5, 0.04), (0.35, 0.07), (0.2, 0.1), (0.1, 0.14)]
)
def test_subsampling_spaces_frames_by_their_force(force, spacing):
    places = np.linspace(0, 1, 500)
    path = [
        Visit(i, np.array([[x, 0, 0]]), -0.01 * abs(x - 0.37), np.array([[force, 0, 0]]))
        for i, x in enumerate(places)
    ]
    chosen = sorted(informative_frames([path], [], np.array([True]), align=False, limit=None))
    gaps = np.diff(places[chosen])
    assert np.abs(places - 0.37).argmin() in chosen
    assert spacing < gaps.min() and gaps.max() < 2.05 * spacing
    assert len(informative_frames([path], [], np.array([True]), align=False, limit=4)) == 4


@given(st.integers(0, 10**6))
def test_rmsd_agrees_with_scipy(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 6, 3))
    theirs = Rotation.align_vectors(first - first.mean(0), second - second.mean(0))[1] / 6**0.5
    assert rmsd(first[None], second, align=True)[0] == pytest.approx(theirs)


@given(st.integers(0, 10**6), st.tuples(*[st.booleans()] * 3))
def test_minimum_images_agree_with_a_search_of_all(seed, pbc):
    rng = np.random.default_rng(seed)
    atoms = fcc111("Cu", (2, 1, 2), vacuum=3)
    atoms.cell, atoms.pbc = [[1, 0, 0], [2, 1, 0], [-1, 1, 1]] @ atoms.cell[:], pbc
    vectors = rng.normal(0, 4, (5, 3))
    shifts = (np.indices((41, 41, 41)).reshape(3, -1).T - 20) * pbc @ atoms.cell
    theirs = np.linalg.norm(vectors[:, None] + shifts, axis=2).min(axis=1)
    np.testing.assert_allclose(np.linalg.norm(MinimumImage(atoms)(vectors), axis=1), theirs)
