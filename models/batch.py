"""Structures as neighbour graphs, and batches of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vesin import NeighborList

from models.condition import Condition

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Graph:
    """One structure, with each pair of atoms within the cutoff listed once."""

    numbers: NDArray[np.int64]  # [atoms]
    pairs: NDArray[np.int64]  # [pairs, 2]
    vectors: NDArray[np.float64]  # [pairs, 3] Å, from the first atom to the second
    positions: NDArray[np.float64]  # [atoms, 3] Å
    cell: NDArray[np.float64]  # [3, 3] Å
    pbc: NDArray[np.bool_]  # [3]
    condition: Condition

    @classmethod
    def build(
        cls,
        numbers: NDArray[np.integer],
        positions: NDArray[np.float64],
        cell: NDArray[np.float64],
        pbc: NDArray[np.bool_],
        cutoff: float,
        condition: Condition,
    ) -> Self:
        search = NeighborList(cutoff=cutoff, full_list=False, n_threads=1)
        pairs, vectors = search.compute(positions, cell, pbc, "PD")
        numbers, pairs = numbers.astype(np.int64), pairs.astype(np.int64)
        return cls(numbers, pairs, vectors, positions, cell, pbc, condition)

    @property
    def size(self) -> int:
        """Work for a model, in pairs. An atom costs about as much as four."""
        return len(self.pairs) + 4 * len(self.numbers)


class Batch(NamedTuple):
    """Several graphs as one. Geometry stays float64 whatever the model computes in."""

    numbers: Tensor  # [atoms]
    structure: Tensor  # [atoms] index of each atom's structure
    pairs: Tensor  # [pairs, 2]
    vectors: Tensor  # [pairs, 3] Å
    positions: Tensor  # [atoms, 3] Å; for potentials that do not work from pairs
    cells: Tensor  # [structures, 3, 3] Å
    pbc: Tensor  # [structures, 3]
    conditions: tuple[Condition, ...]  # [structures]

    @classmethod
    def of(cls, graphs: Sequence[Graph], device: torch.device | None = None) -> Self:
        def joined(arrays: list[Any]) -> Tensor:
            return torch.as_tensor(np.concatenate(arrays), device=device)

        counts = np.array([len(graph.numbers) for graph in graphs])
        starts = np.cumsum(counts) - counts
        return cls(
            numbers=joined([graph.numbers for graph in graphs]),
            structure=joined([np.repeat(np.arange(len(graphs)), counts)]),
            pairs=joined(
                [graph.pairs + start for graph, start in zip(graphs, starts, strict=True)]
            ),
            vectors=joined([graph.vectors for graph in graphs]),
            positions=joined([graph.positions for graph in graphs]),
            cells=joined([graph.cell[None] for graph in graphs]),
            pbc=joined([graph.pbc[None] for graph in graphs]),
            conditions=tuple(graph.condition for graph in graphs),
        )

    @property
    def volumes(self) -> Tensor:
        """[structures] Å³; NaN without a full cell."""
        volumes = self.cells.det().abs()
        return volumes.masked_fill(volumes == 0, torch.nan)

    def sum_atoms(self, values: Tensor) -> Tensor:
        """[atoms, ...] -> [structures, ...]."""
        zeros = values.new_zeros(len(self.conditions), *values.shape[1:])
        return zeros.index_add(0, self.structure, values)


class Neighbours(NamedTuple):
    """Edges grouped by the atom that receives them.

    Pair p gives edge p, from its first atom to its second, and edge `pairs + p`, back.
    """

    starts: Tensor  # [atoms + 1] each atom's range of the two lists below
    edges: Tensor  # [edges]
    senders: Tensor  # [edges]

    @classmethod
    def of(cls, batch: Batch) -> Self:
        receivers, edges = batch.pairs.flip(1).T.flatten().sort(stable=True)
        atoms = torch.arange(len(batch.numbers) + 1, device=edges.device)
        return cls(torch.searchsorted(receivers, atoms), edges, batch.pairs.T.flatten()[edges])


def chunk_size(device: torch.device) -> int:
    """The work that fits a CPU's cache, or fills a GPU."""
    return 3_000 * torch.get_num_threads() if device.type == "cpu" else 50_000


def in_chunks(
    items: Iterable[Item],
    graph_of: Callable[[Item], Graph],
    device: torch.device,
    limit: float | None = None,
) -> Iterator[list[Item]]:
    """Consecutive groups of at most `limit` work, by default the device's `chunk_size`."""
    limit = limit or chunk_size(device)
    chunk: list[Item] = []
    size = 0
    for item in items:
        if chunk and size + graph_of(item).size > limit:
            yield chunk
            chunk, size = [], 0
        chunk.append(item)
        size += graph_of(item).size
    if chunk:
        yield chunk
