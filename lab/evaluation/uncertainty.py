"""Error bars from one model, and the bias that steers MD towards large ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from ase import Atoms
from scipy.optimize import minimize

from lab.data.catalogue import IS_LABELLED
from lab.data.dataset import Data, Library, as_list, opened
from lab.data.frame import Array, Frame
from lab.data.geometry import check_geometry
from lab.data.sources import ReadOptions
from lab.evaluation.environments import (
    SAMPLE_ATOMS,
    Spread,
    fit_sketch,
    known_to,
    rows_of,
    sample_of,
    sites_of,
)
from lab.evaluation.pools import posterior_of
from lab.model_files.loading import Model, load_model
from lab.training.examples import Examples, batched
from lab.training.hardware import best_device
from models.bias import UncertaintyBias
from models.condition import UNNAMED_FIDELITY
from models.errors import InputError, at
from models.learned import LearnedPotential

LEAST_FRAMES = 5  # to calibrate on
HALFWAY = 4.0  # times the variance that nine in ten labelled atoms stay below


class Uncertainty(NamedTuple):
    """Standard deviations of a model's errors."""

    energies: Array  # [structures] eV
    forces: list[Array]  # each [atoms] eV/Å, of one component; NaN on fixed atoms


class _Variances:
    """The posterior's, before calibration."""

    def __init__(
        self, model: LearnedPotential, library: Library, labelled: pl.DataFrame, spread: Spread
    ) -> None:
        labelled = known_to(model, labelled)
        if labelled.is_empty():
            raise InputError("The model knows none of the labelled frames. Give its training data.")
        self.model, self.library, self.labelled = model, library, labelled
        sketch, _ = fit_sketch(model, library, labelled)
        self.posterior, _ = posterior_of(model, library, labelled, sketch, spread)
        self.sketch = sketch.to(model.device)

    def terms(self, frames: pl.DataFrame) -> tuple[Array, Array]:
        """[structures, 3] for energies and [atoms, 3] for forces, NaN on fixed atoms.

        A squared error is taken for a mix of three terms: the posterior's variance; that times the
        squared force, as errors grow with forces; and a floor for what no label would mend.
        """
        energies, atoms, sizes = [], [], iter(frames["n_atoms"])
        for sites in sites_of([self.model], self.library, frames, forces=True):
            assert sites.forces is not None
            rows, squares = rows_of(self.sketch, sites), sites.forces[0].square().sum(-1)
            free = (sites.numbers > 0).double()
            own, whole = self.posterior.variance(rows), self.posterior.variance(rows.sum(1))
            strain = squares.sum(1) / free.sum(1).clamp(min=1)
            energies.append(torch.stack([whole, whole * strain, free.sum(1)], dim=-1))
            padded = torch.stack([own, own * squares, free], dim=-1) / free[..., None]
            atoms += [structure[: next(sizes)] for structure in padded]
        return torch.cat(energies).cpu().numpy(), torch.cat(atoms).cpu().numpy()


def bias_for(
    model: LearnedPotential, library: Library, labelled: pl.DataFrame, depth: float, spread: Spread
) -> UncertaintyBias:
    variances = _Variances(model, library, labelled, spread)
    usual = np.nanquantile(
        variances.terms(sample_of(variances.labelled, SAMPLE_ATOMS))[1][:, 0], 0.9
    )
    return UncertaintyBias(model, variances.sketch, variances.posterior, depth, HALFWAY * usual)


def uncertainty(
    model: Model, structures: Iterable[Atoms], *, labelled: Data, held_out: Data
) -> Uncertainty:
    """`labelled` is what the model trained on; `held_out`, labelled frames that it did not."""
    potential = load_model(model).to(best_device())
    with opened(labelled) as (library, known):
        variances = _Variances(
            potential,
            library,
            known.filter(IS_LABELLED),
            lambda work, shared, items: (work(shared, item, potential.device) for item in items),
        )
        held = library.open(as_list(held_out), ReadOptions()).join(known, "geometry", "anti")
        held = held.with_columns(pl.col("fidelity").replace(UNNAMED_FIDELITY, None))
        if len(held := held.filter(IS_LABELLED)) < LEAST_FRAMES:
            raise InputError(
                f"held_out has {len(held)} frames that the model did not train on. Calibrating"
                f" takes at least {LEAST_FRAMES}."
            )
        laws = list(map(_fit, variances.terms(held), _square_errors(potential, library, held)))
        listed = [structures] if isinstance(structures, Atoms) else list(structures)
        if not listed:
            return Uncertainty(np.empty(0), [])
        frames = library.cached("asked", _numbered(listed)).catalogue
        energies, forces = map(np.sqrt, map(np.matmul, variances.terms(frames), laws))
    return Uncertainty(energies, np.split(forces, frames["n_atoms"].cum_sum()[:-1].to_list()))


def _numbered(structures: list[Atoms]) -> Iterator[Frame]:
    for number, atoms in enumerate(structures):
        with at(f"structure {number}"):
            check_geometry(atoms.positions, atoms.cell.array, atoms.pbc)
        frame = Frame.from_atoms(atoms)
        frame.info.update(sid=str(number), fid=0)
        frame.results = {}
        yield frame


def _square_errors(
    model: LearnedPotential, library: Library, frames: pl.DataFrame
) -> tuple[Array, Array]:
    energies, forces = [], []
    for batch, labels in batched(Examples(library, frames, model.blueprint), model.device):
        predicted = model(batch)
        energies.append((predicted.energy - labels.energy).square())
        forces.append((predicted.forces - labels.forces).square().mean(1))
    return torch.cat(energies).cpu().numpy(), torch.cat(forces).cpu().numpy()


def _fit(terms: Array, square_errors: Array) -> Array:
    """The terms' likeliest weights, if errors are normal. NaN if there is no label to go by."""
    known = np.isfinite(terms.sum(axis=1) + square_errors)
    if not known.any():
        return np.full(terms.shape[1], np.nan)
    terms, errors = terms[known], square_errors[known] + 1e-30
    scales = errors.mean() / terms.mean(axis=0).clip(1e-30) / terms.shape[1]

    def surprise(logs: Array) -> float:
        variances = terms @ (scales * np.exp(logs)) + 1e-30
        return float(np.mean(np.log(variances) + errors / variances))

    best = minimize(surprise, np.zeros(len(scales)), bounds=[(-12, 4)] * len(scales))
    return np.asarray(scales * np.exp(best.x))
