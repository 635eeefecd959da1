"""Frames as a model takes them: graphs with labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import torch
from ase.stress import voigt_6_to_full_3x3_stress
from torch import Tensor

from lab.data.dataset import Library
from lab.data.frame import Array
from models.batch import Batch, Graph, in_chunks
from models.condition import Condition
from models.learned import Blueprint

CACHE_SIZE = 10_000_000  # in pairs, of 40 bytes each
ENERGY_COLUMNS = {"total": "energy", "adsorption": "adsorption_energy"}


class Example(NamedTuple):
    """A missing label is NaN, and so is the force on a fixed atom."""

    graph: Graph
    energy: float
    forces: Array  # [atoms, 3]
    stress: Array  # [3, 3]


class Labels(NamedTuple):
    energy: Tensor
    forces: Tensor
    stress: Tensor

    @classmethod
    def of(cls, examples: Sequence[Example], device: torch.device) -> Self:
        _, energy, forces, stress = zip(*examples, strict=True)
        arrays = np.array(energy), np.concatenate(forces), np.stack(stress)
        return cls(*(torch.as_tensor(array, device=device) for array in arrays))


class Examples:
    """The rows of a catalogue, by position.

    They are read when first asked for, and kept while there is room.
    """

    def __init__(self, library: Library, frames: pl.DataFrame, blueprint: Blueprint) -> None:
        self.library, self.frames, self.blueprint = library, frames, blueprint
        energy = pl.col(ENERGY_COLUMNS[blueprint.target]).fill_null(np.nan)
        self._rows = frames.select("frame_id", energy, "has_stress", *Condition._fields)
        self.atoms = frames["n_atoms"].to_numpy()
        self._labels = frames.select(
            energy.is_not_nan().cast(pl.Int32),
            pl.col("n_free") * pl.col("fmax").is_not_null(),
            pl.col("has_stress").cast(pl.Int32),
        ).to_numpy()
        self._cache: dict[int, Example] = {}
        self._room = CACHE_SIZE

    def __len__(self) -> int:
        return len(self.frames)

    def count_labels(self, positions: Sequence[int] | Array) -> list[int]:
        """How many energies, forces and stresses these have. No frame is read."""
        return list(self._labels[positions].sum(axis=0).tolist())

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Example:
        if index in self._cache:
            return self._cache[index]
        frame_id, energy, has_stress, *asked = self._rows.row(index)
        frame = self.library.read(frame_id)
        condition = self.blueprint.domain.complete(Condition(*asked), frame.numbers.tolist())
        cutoff = self.blueprint.shape.cutoff
        graph = Graph.build(
            frame.numbers, frame.positions, frame.cell, frame.pbc, cutoff, condition
        )
        forces = np.full(frame.positions.shape, np.nan)
        if frame.forces is not None:
            np.copyto(forces, frame.forces, where=frame.free[:, None])
        stress = (
            voigt_6_to_full_3x3_stress(frame.results["stress"])
            if has_stress
            else np.full((3, 3), np.nan)
        )
        example = Example(graph, energy, forces, stress)
        if graph.size <= self._room:
            self._cache[index] = example
            self._room -= graph.size
        return example


def batched(
    examples: Sequence[Example] | Examples, device: torch.device, limit: float | None = None
) -> Iterator[tuple[Batch, Labels]]:
    """In pieces of a size that the device handles best."""
    for chunk in in_chunks(examples, lambda example: example.graph, device, limit):
        yield Batch.of([example.graph for example in chunk], device), Labels.of(chunk, device)
