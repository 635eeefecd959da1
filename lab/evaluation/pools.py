"""One pass over candidates, which keeps of each only what a selector needs: about 3 kB."""

from collections.abc import Sequence

import polars as pl
import torch
from torch import Tensor

from lab.data.dataset import Library
from lab.evaluation.environments import WIDTH, Sites, fit_sketch, rows_of, sites_of
from models.learned import LearnedPotential
from models.posterior import Posterior, Sketch, observations
from strategies.selection.pool import Pool

MOST_SITES = 32  # of a candidate
EMBEDDING = 128
LARGE_POOL = 20_000  # beyond which a sketch of half the width takes a quarter of the time
MINOR_SHARE = 0.02  # of the pool; formulas far above it weigh alike, those below by their share


def pool_of(
    models: Sequence[LearnedPotential],
    library: Library,
    candidates: pl.DataFrame,
    labelled: pl.DataFrame,
    target: pl.DataFrame | None,
    costs: pl.Series,
    forces: bool,
) -> Pool:
    """Without a `target`, the candidates themselves are it."""
    width = WIDTH // 2 if len(candidates) > LARGE_POOL else WIDTH
    sketch = fit_sketch(models[0], library, pl.concat([candidates, labelled]), width)
    size = len(candidates), min(MOST_SITES, candidates["n_atoms"].to_numpy().max())
    codes = torch.zeros(*size, sketch.axes.shape[1], dtype=torch.float16)
    numbers = torch.zeros(size, dtype=torch.uint8)
    embeddings, scores = torch.zeros(len(candidates), EMBEDDING), torch.zeros(len(candidates))
    moments, start = _Moments(sketch, _balanced(candidates)), 0
    for sites in sites_of(models, library, candidates, forces):
        rows, own = rows_of(sketch, sites), slice(start, start := start + len(sites.numbers))
        moments.add(rows)
        embeddings[own] = _embedded(rows, sites)
        if sites.forces is not None:
            scores[own] = _score(sites.forces)
        # A large slab's few adsorbate atoms must be among those that stand for it.
        density = (rows @ moments.first).masked_fill(sites.numbers == 0, torch.inf)
        kept = density.argsort(dim=1, stable=True)[:, :MOST_SITES]
        coded = sketch.codes(sites.features, sites.numbers).nan_to_num().clamp(-1e4, 1e4)
        codes[own, : kept.shape[1]] = coded.take_along_dim(kept[..., None], 1)
        numbers[own, : kept.shape[1]] = sites.numbers.gather(1, kept)

    if target is not None:
        moments = _Moments(sketch, torch.ones(len(target)))
        for sites in sites_of(models, library, target):
            moments.add(rows_of(sketch, sites))
    posterior, known = Posterior(width), [embeddings[:0]]
    for sites in sites_of(models, library, labelled):
        rows = rows_of(sketch, sites)
        posterior.observe(observations(rows).flatten(0, 1).cpu())
        known.append(_embedded(rows, sites).cpu())
    used = int(numbers.count_nonzero(1).max())
    return Pool(
        Sketch(*(part.cpu() for part in sketch)),
        codes[:, :used],
        numbers[:, :used],
        embeddings,
        scores,
        torch.tensor(costs.to_numpy()).float().clamp(min=1e-30),
        torch.cat(known),
        posterior,
        (moments.second / moments.second.trace().clamp(min=1e-30)).cpu(),
    )


class _Moments:
    """Sums over the rows of structures that come in order, each with its weight."""

    def __init__(self, sketch: Sketch, weights: Tensor) -> None:
        self.waiting = weights.to(sketch.phases).sqrt()
        self.first = sketch.phases.new_zeros(sketch.width)
        self.second = sketch.phases.new_zeros(sketch.width, sketch.width)

    def add(self, rows: Tensor) -> None:
        weights, self.waiting = self.waiting[: len(rows)], self.waiting[len(rows) :]
        weighted = (rows * weights[:, None, None]).flatten(0, 1)
        self.first += rows.sum((0, 1))
        self.second.addmm_(weighted.T, weighted)


def _balanced(frames: pl.DataFrame) -> Tensor:
    """How often a system was sampled says little of how much it matters."""
    weights = frames.select(1 / (pl.len().over("formula") + MINOR_SHARE * pl.len()))
    return torch.tensor(weights.to_series().to_numpy())


def _embedded(rows: Tensor, sites: Sites) -> Tensor:
    return rows[..., :EMBEDDING].sum(1) / sites.numbers.count_nonzero(1).clamp(min=1)[:, None]


def _score(forces: Tensor) -> Tensor:
    """Over the atoms: one model's largest force, or several models' largest disagreement."""
    squares = forces[0].square() if len(forces) == 1 else forces.var(0)
    return squares.sum(-1).amax(1).sqrt()
