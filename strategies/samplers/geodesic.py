"""Paths between a reactant and its product that need no potential."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Annotated

import numpy as np
from ase import Atoms
from pydantic import Field

from strategies.geometry import Array, overlaps
from strategies.samplers.walker import Sampler, Steps, Walk, Walker
from strategies.section import Whole
from strategies.systems.system import System

SWEEP_ABOVE = 35  # atoms; as in geodesic-interpolate's own command


class Geodesic(Sampler):
    name = "geodesic"
    needs_potential = False
    between: Annotated[Whole, Field(le=1000)] = 8  # frames between two given ones

    def kind(self, system: System) -> str:
        return "geodesic"

    def walks(self, system: System, rng: np.random.Generator) -> Sequence[Walk]:
        return [self._walk] if system.later else []

    def _walk(self, walker: Walker) -> Steps[str]:
        yield from ()
        start = walker.system.atoms
        path = [start.positions]
        for first, last in pairwise([start, *walker.system.later]):
            if not self.between:
                path.append(last.positions)
            elif start.pbc.any() or start.constraints:
                path.extend(_pair_potential_path(first, last, self.between)[1:])
            else:
                with _seeded_numpy(walker.rng):
                    path.extend(_geodesic(first, last, self.between)[1:])
        for step, positions in enumerate(path):
            walker.atoms.positions = positions
            if not overlaps(walker.atoms):
                walker.keep_positions(step, positions)
        return "finished" if len(walker.kept) == len(path) else "atoms overlapped"


def _geodesic(first: Atoms, last: Atoms, between: int) -> Sequence[Array]:
    from geodesic_interpolate.geodesic import Geodesic as Smoother
    from geodesic_interpolate.interpolation import redistribute

    symbols, ends = list(first.symbols), np.array([first.positions, last.positions])
    smoother = Smoother(symbols, redistribute(symbols, ends, between + 2), friction=1e-2)
    (smoother.sweep if len(first) > SWEEP_ABOVE else smoother.smooth)(tol=2e-3, max_iter=15)
    return list(smoother.path)


def _pair_potential_path(first: Atoms, last: Atoms, between: int) -> Sequence[Array]:
    """IDPP, which also interpolates distances, but knows cells and fixed atoms."""
    from ase.mep.neb import NEB, idpp_interpolate

    band = NEB([first.copy() for _ in range(between + 1)] + [last.copy()], method="improvedtangent")
    band.interpolate(mic=bool(first.pbc.any()), apply_constraint=True)
    idpp_interpolate(band, traj=None, log=None, mic=bool(first.pbc.any()))
    return [image.positions for image in band.images]


@contextmanager
def _seeded_numpy(rng: np.random.Generator) -> Iterator[None]:
    """geodesic-interpolate draws from NumPy's global generator."""
    before = np.random.get_state()
    np.random.seed(rng.integers(2**32))
    try:
        yield
    finally:
        np.random.set_state(before)
