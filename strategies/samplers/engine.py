"""Moves many walkers with each call of a potential."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
from ase import Atoms

from models.batch import Batch, Graph, in_chunks
from models.condition import Condition
from models.potential import Potential
from strategies.geometry import Array, lengths, near_pairs, overlap_distances, overlap_reach
from strategies.samplers.walker import UnsoundError, Walker

SKIN = 1.0  # Å beyond the cutoff that a neighbour list reaches
LARGEST_FORCE = 100.0  # eV/Å


class _Slot:
    """A running walker, and a list of neighbours that lasts until an atom has crossed the skin."""

    graph: Graph

    def __init__(self, walker: Walker, cutoff: float, condition: Condition) -> None:
        self.walker, self.cutoff, self.condition = walker, cutoff, condition
        self.listed_at = np.full((len(walker.atoms), 3), np.inf)

    def advance(self, answer: tuple[float, Array] | UnsoundError | None = None) -> None:
        """Up to the walker's next sound request, which becomes `graph`, or to its end."""
        while (positions := self.walker.advance(answer)) is not None:
            try:
                self.graph = self._graph(positions)
                return
            except UnsoundError as error:
                answer = error

    def _graph(self, positions: Array) -> Graph:
        atoms = self.walker.atoms
        if not lengths(positions - self.listed_at).max() < SKIN / 2:
            self._list_neighbours(atoms)
        vectors = positions[self.second] - positions[self.first] + self.shifts
        distances = lengths(vectors)
        if (distances < self.least).any():
            raise UnsoundError("atoms overlapped")
        near = distances < self.cutoff
        pairs, vectors = self.pairs.compress(near, 0), vectors.compress(near, 0)
        cell = atoms.cell.array
        return Graph(atoms.numbers, pairs, vectors, positions, cell, atoms.pbc, self.condition)

    def _list_neighbours(self, atoms: Atoms) -> None:
        if not np.isfinite(atoms.positions).all():
            raise UnsoundError("positions were not numbers")
        self.listed_at = at = atoms.get_positions()
        self.pairs, vectors = near_pairs(
            atoms, max(self.cutoff, overlap_reach(atoms.numbers)) + SKIN
        )
        self.first, self.second = self.pairs.T.copy()
        self.shifts = vectors - (at[self.second] - at[self.first])
        self.least = overlap_distances(atoms.numbers, self.pairs)


def _judged(energy: float, forces: Array) -> tuple[float, Array] | UnsoundError:
    largest = lengths(forces).max()
    if not np.isfinite(energy + largest):
        return UnsoundError("the potential gave no number")
    return UnsoundError("forces exploded") if largest > LARGEST_FORCE else (energy, forces)


def run_walkers(
    walkers: Iterable[Walker],
    potential: Potential,
    condition_of: Callable[[Atoms], Condition],
    at_once: int = 64,
) -> Iterator[Walker]:
    """Yields each walker when it has ended. A waiting one then takes its place."""
    waiting = iter(walkers)
    slots: list[_Slot] = []
    while True:
        for walker in islice(waiting, at_once - len(slots)):
            slots.append(_Slot(walker, potential.cutoff, condition_of(walker.atoms)))
            slots[-1].advance()
        if not slots:
            return
        running = [slot for slot in slots if not slot.walker.outcome]
        for chunk in in_chunks(running, lambda slot: slot.graph, potential.device):
            graphs = [slot.graph for slot in chunk]
            predicted = potential(Batch.of(graphs, potential.device), ("energy", "forces"))
            assert predicted.forces is not None
            forces, start = predicted.forces.cpu().numpy(), 0
            for slot, energy in zip(chunk, predicted.energy.tolist(), strict=True):
                end = start + len(slot.walker.atoms)
                slot.advance(_judged(energy, forces[start:end]))
                start = end
        yield from (slot.walker for slot in slots if slot.walker.outcome)
        slots = [slot for slot in slots if not slot.walker.outcome]
