"""Structures as a model sees them: the atomic environments behind uncertainty and selection."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from ase.symbols import symbols2numbers
from torch import Tensor

from lab.data.dataset import Excerpt, Library
from lab.data.frame import Array
from models.batch import Batch, Graph, in_chunks
from models.condition import Condition
from models.errors import at
from models.learned import LearnedPotential
from models.posterior import Sketch
from strategies.composition import frame_priority

SAMPLE_ATOMS = 10_000  # that a sketch is fitted to
WIDTH = 512
# In one task, or more if that takes too many tasks: each on a GPU starts a new process.
PART_ATOMS, MOST_PARTS = 20_000, 64

# (work, what all share, items) -> each work(shared, item, device), in order; here or on a cluster
Spread = Callable[[Callable[[Any, Any, torch.device], Any], Any, Iterable[Any]], Iterator[Any]]


class Part(NamedTuple):
    excerpt: Excerpt
    frames: pl.DataFrame


def parts_of(library: Library, frames: pl.DataFrame) -> Iterator[Part]:
    atoms = pl.col("n_atoms").cast(pl.Int64)
    part = atoms.cum_sum() // pl.max_horizontal(PART_ATOMS, atoms.sum() // MOST_PARTS)
    for _, own in frames.group_by(part.alias("part"), maintain_order=True):
        yield Part(library.excerpt(own["frame_id"]), own)


class Sites(NamedTuple):
    """A few structures, with their atoms padded to [structures, most atoms, ...]."""

    features: Tensor
    numbers: Tensor  # 0 for padding, and for fixed atoms, whose forces are not learned
    forces: Tensor | None  # with a leading axis for the models


def _graph(
    model: LearnedPotential,
    library: Library | Excerpt,
    frame_id: int,
    charge: int,
    spin: int | None,
) -> tuple[Graph, Array]:
    """Also which atoms are free. Whatever label it has, it is seen at the model's own fidelity."""
    frame = library.read(frame_id)
    numbers = frame.numbers.tolist()
    condition = model.domain.complete(Condition(None, None, charge, spin), numbers)
    with at(f"structure {frame.info['sid']}"):
        model.domain.require(condition, numbers)
    graph = Graph.build(
        frame.numbers, frame.positions, frame.cell, frame.pbc, model.cutoff, condition
    )
    return graph, frame.free


def sites_of(
    models: Sequence[LearnedPotential],
    library: Library | Excerpt,
    frames: pl.DataFrame,
    forces: bool = False,
) -> Iterator[Sites]:
    """In the frames' order. The features are those of the first model."""
    model = models[0]
    rows = frames.select("frame_id", "charge", "spin").iter_rows()
    graphs = (_graph(model, library, *row) for row in rows)
    for chunk in in_chunks(graphs, lambda item: item[0], model.device):
        batch = Batch.of([graph for graph, _ in chunk], model.device)
        counts = batch.structure.bincount()
        is_atom = torch.arange(int(counts.max()), device=model.device) < counts[:, None]
        free = torch.as_tensor(np.concatenate([free for _, free in chunk]), device=model.device)
        outputs = ("features", "forces") if forces else ("features",)
        predicted = [member(batch, outputs) for member in (models if forces else models[:1])]
        yield Sites(
            _padded(predicted[0].features, is_atom),
            _padded(batch.numbers * free, is_atom),
            torch.stack([_padded(p.forces * free[:, None], is_atom) for p in predicted])
            if forces
            else None,
        )


def _padded(values: Tensor, is_atom: Tensor) -> Tensor:
    return values.new_zeros(*is_atom.shape, *values.shape[1:]).index_put_((is_atom,), values)


def sample_of(frames: pl.DataFrame, atoms: int) -> pl.DataFrame:
    """A random one, with every element in it."""
    shuffled = frames.sort(frame_priority(frames, 0, "sample"))
    elements = pl.col("formula").str.replace_all(r"\d", "")
    return shuffled.filter((pl.col("n_atoms").cum_sum() <= atoms) | elements.is_first_distinct())


def fit_sketch(
    model: LearnedPotential, library: Library, frames: pl.DataFrame, width: int = WIDTH
) -> tuple[Sketch, Tensor]:
    """Also the mean of its rows. Both are on the CPU."""
    sample = list(sites_of([model], library, sample_of(frames, SAMPLE_ATOMS)))
    features = torch.cat([sites.features[sites.numbers > 0] for sites in sample])
    numbers = torch.cat([sites.numbers[sites.numbers > 0] for sites in sample])
    sketch = Sketch.fit(features, numbers, width)
    return sketch.to("cpu"), sketch.rows(sketch.codes(features, numbers), numbers).mean(0).cpu()


def rows_of(sketch: Sketch, sites: Sites) -> Tensor:
    return sketch.rows(sketch.codes(sites.features, sites.numbers), sites.numbers)


def known_to(model: LearnedPotential, frames: pl.DataFrame) -> pl.DataFrame:
    """Those whose elements, charge and spin the model has ground for."""

    def has_ground(formula: str, charge: int, spin: int | None) -> bool:
        numbers = symbols2numbers(formula)
        condition = model.domain.complete(Condition(None, None, charge, spin), numbers)
        return model.domain.gap(condition, numbers) is None

    kinds = frames.select("formula", "charge", "spin").unique()
    kinds = kinds.filter(pl.Series([has_ground(*kind) for kind in kinds.rows()], dtype=pl.Boolean))
    return frames.join(kinds, kinds.columns, "semi", nulls_equal=True, maintain_order="left")
