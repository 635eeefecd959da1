"""Structures and models built for tests."""

from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.optimize import BFGS

from models.architectures import TRAINABLE
from models.batch import Batch, Graph
from models.condition import Condition
from models.domain import Domain
from models.learned import Blueprint, LearnedPotential

ROOT = Path(__file__).parents[1]
DEMO_DATA = ROOT / "tune_spaces" / "data" / "alloy-slabs"
TINY = {"channels": 8, "cutoff": 4.0, "max_ell": 2, "radial_widths": [16]}
ELEMENTS = (1, 6, 8, 14, 29)
PLAIN = Condition("default")


def labelled(atoms, **info):
    """A copy that holds EMT's labels."""
    frame = atoms.copy()
    frame.calc = EMT()
    energy, forces = frame.get_potential_energy(), frame.get_forces(apply_constraint=False)
    frame.calc = SinglePointCalculator(frame, energy=energy, forces=forces)
    frame.info = info
    return frame


def alloy_slab(index):
    slab = fcc111("Cu", (2, 2, 2), a=3.7 + 0.02 * index, vacuum=6.0, periodic=True)
    slab.numbers[np.random.default_rng(index).choice(8, 3, replace=False)] = (28, 46, 47)[index % 3]
    slab.set_constraint(FixAtoms(range(4)))
    slab.info = {"adsorbate_info": slab.info["adsorbate_info"]}
    return slab


def relaxation(start, n_frames, **info):
    start.calc = EMT()
    optimiser, frames = BFGS(start, logfile=None, maxstep=0.05), []
    for step in range(n_frames):
        frames.append(labelled(start, **info, **({"fid": step} if "sid" in info else {})))
        optimiser.step()
    return frames


def emt_relaxations(n_slabs=8, n_frames=6):
    """Two adatoms on each slab. Every label took 36 core-seconds, so a frame is 0.01 core-hours."""
    frames = []
    for index in range(n_slabs):
        for element, site in (("Au", "fcc"), ("Pt", "ontop")):
            slab = alloy_slab(index)
            add_adsorbate(slab, element, 2.4, site)
            ids = {"sid": f"run{index}{element}", "slab_id": f"slab{index}", "adsorbate": element}
            frames += relaxation(slab, n_frames, **ids, core_seconds=36.0)
    return frames


def awkward_structures():
    """A molecule, a cell smaller than the cutoff, a slab, a wire, and atoms with no neighbour."""
    slab = fcc111("Cu", (1, 2, 2), vacuum=5.0)
    add_adsorbate(slab, "O", 1.4, "fcc")
    wire = Atoms(
        "CSi",
        [(0, 0, 0), (0.9, 1.2, 0.4)],
        cell=[(2.6, 0, 0), (0, 0, 0), (0, 0, 0)],
        pbc=(True, False, False),
    )
    structures = [
        molecule("CH3OH"),
        bulk("Si"),
        slab,
        wire,
        Atoms("H"),
        Atoms("HO", [(0, 0, 0), (9, 0, 0)]),
    ]
    for seed, atoms in enumerate(structures):
        atoms.rattle(0.08, seed=seed)
        atoms.info = {}
    return structures


def batch_of(structures, cutoff, condition=PLAIN):
    return Batch.of(
        [
            Graph.build(a.numbers, a.positions, a.cell.array, a.pbc, cutoff, condition)
            for a in structures
        ]
    )


def new_model(
    structures,
    architecture="mace",
    conditions=(PLAIN,),
    conditioning="none",
    dtype="float64",
    **shape,
):
    """As training would start it on these structures."""
    elements = tuple(sorted({int(number) for atoms in structures for number in atoms.numbers}))
    domain = Domain(
        elements, dict.fromkeys(conditions, frozenset(elements)), conditions[0].fidelity
    )
    blueprint = Blueprint(
        architecture, TRAINABLE[architecture].shape(**shape), domain, conditioning, dtype=dtype
    )
    model = LearnedPotential(blueprint)
    model.initialise(
        torch.Generator().manual_seed(0), batch_of(structures, model.cutoff, conditions[0])
    )
    return model.eval()


def random_model(architecture="mace", **settings):
    """Small, and with no weight left at a special value, so that nothing can go wrong unseen."""
    model = new_model(
        awkward_structures(), architecture, **{"channels": 6, "cutoff": 4.0, **settings}
    )
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for tensor in (*model.parameters(), model.references):
            tensor += 0.1 * torch.randn(tensor.shape, generator=generator, dtype=tensor.dtype)
    model.scales.fill_(1.7)
    return model.eval()


def assert_same(ours, theirs, tolerance):
    """Two results of `lab.predict`."""
    np.testing.assert_allclose(ours[0], theirs[0], atol=tolerance, rtol=0)
    np.testing.assert_allclose(
        np.concatenate(ours[1]), np.concatenate(theirs[1]), atol=tolerance, rtol=0
    )
