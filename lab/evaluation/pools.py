"""One pass over candidates, which keeps of each only what a selector needs: about 3 kB."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from lab.data.dataset import Library
from lab.evaluation.environments import (
    WIDTH,
    Part,
    Sites,
    Spread,
    fit_sketch,
    parts_of,
    rows_of,
    sites_of,
)
from models.learned import LearnedPotential
from models.posterior import Posterior, Sketch, observations
from strategies.composition import frame_priority
from strategies.selection.pool import Pool

MOST_SITES = 32  # of a candidate
EMBEDDING = 128
LARGE_POOL = 20_000  # beyond which a sketch of half the width takes a quarter of the time
MINOR_SHARE = 0.02  # of the pool; formulas far above it weigh alike, those below by their share
TARGET_ATOMS = 30_000  # in the sample that stands for the target
# Errors grow with forces, so an atom of the target weighs its predicted force plus the first of
# these, in eV/Å. Beyond the second it gains nothing, or the wildest candidates would be the target.
WEAK_FORCE, STRONG_FORCE = 0.03, 1.0
WEIGHT = "weight_in_target"


class _Lens(NamedTuple):
    models: Sequence[LearnedPotential]
    sketch: Sketch
    usual: Tensor  # [width] the mean row
    sites: int = 0  # that are kept of each structure
    forces: bool = False

    def look(self, part: Part, device: torch.device) -> Iterator[tuple[Sites, Tensor]]:
        models, sketch = [model.to(device) for model in self.models], self.sketch.to(device)
        for sites in sites_of(models, *part, self.forces):
            yield sites, rows_of(sketch, sites)


def pool_of(
    models: Sequence[LearnedPotential],
    library: Library,
    candidates: pl.DataFrame,
    labelled: pl.DataFrame,
    target: pl.DataFrame | None,
    costs: pl.Series,
    forces: bool,
    spread: Spread,
) -> Pool:
    """Without a `target`, the candidates themselves are it."""
    width = WIDTH // 2 if len(candidates) > LARGE_POOL else WIDTH
    sketch, usual = fit_sketch(models[0], library, pl.concat([candidates, labelled]), width)
    size = len(candidates), min(MOST_SITES, candidates["n_atoms"].to_numpy().max())
    lens = _Lens(models, sketch, usual, size[1], forces)
    codes = torch.zeros(*size, sketch.axes.shape[1], dtype=torch.float16)
    numbers = torch.zeros(size, dtype=torch.uint8)
    embeddings, scores = torch.zeros(len(candidates), EMBEDDING), torch.zeros(len(candidates))
    start = 0
    for columns in spread(_features, lens, parts_of(library, candidates)):
        for whole, column in zip((codes, numbers, embeddings, scores), columns, strict=True):
            whole[start : start + len(column)] = column
        start += len(column)

    aim = parts_of(library, _weighted_sample(candidates, target))
    moments = spread(_moment, _Lens(models[:1], sketch, usual, forces=True), aim)
    moment = sum(moments, torch.zeros(width, width))
    posterior, known = posterior_of(models[0], library, labelled, sketch, spread)
    used = int(numbers.count_nonzero(1).max())
    return Pool(
        sketch,
        codes[:, :used],
        numbers[:, :used],
        embeddings,
        scores,
        torch.tensor(costs.to_numpy()).float().clamp(min=1e-30),
        known,
        posterior,
        moment / moment.trace().clamp(min=1e-30),
    )


def posterior_of(
    model: LearnedPotential,
    library: Library,
    labelled: pl.DataFrame,
    sketch: Sketch,
    spread: Spread,
) -> tuple[Posterior, Tensor]:
    """Also the labelled frames' embeddings."""
    precision, known = torch.eye(sketch.width, dtype=torch.float64), [torch.empty(0, EMBEDDING)]
    lens = _Lens([model], sketch, torch.empty(0))
    for own, embeddings in spread(_evidence, lens, parts_of(library, labelled)):
        precision += own
        known.append(embeddings)
    return Posterior(torch.linalg.inv(precision)), torch.cat(known)


def _weighted_sample(candidates: pl.DataFrame, target: pl.DataFrame | None) -> pl.DataFrame:
    """Of the target. Frames are kept with a chance in proportion to their weight."""
    # How often a system was sampled says little of how much it matters.
    balanced = 1 / (pl.len().over("formula") + MINOR_SHARE * pl.len())
    frames, weight = (candidates, balanced) if target is None else (target, pl.lit(1.0))
    chance = (TARGET_ATOMS * weight / (weight * pl.col("n_atoms")).sum()).clip(0, 1)
    luck = frame_priority(frames, 0, "target") / 2.0**64
    return frames.with_columns((weight / chance).alias(WEIGHT)).filter(chance > luck)


def _moment(lens: _Lens, part: Part, device: torch.device) -> Tensor:
    """The part's share of the target's second moment."""
    waiting = torch.tensor(part.frames[WEIGHT].to_numpy(), device=device)
    moment = torch.zeros(lens.sketch.width, lens.sketch.width, device=device)
    for sites, rows in lens.look(part, device):
        assert sites.forces is not None
        own, waiting = waiting[: len(rows), None], waiting[len(rows) :]
        pull = sites.forces[0].norm(dim=-1).nan_to_num().clamp(max=STRONG_FORCE) + WEAK_FORCE
        weighted = (rows * (own * pull).sqrt().to(rows)[..., None]).flatten(0, 1)
        moment.addmm_(weighted.T, weighted)
    return moment.cpu()


def _features(lens: _Lens, part: Part, device: torch.device) -> list[Tensor]:
    """The part's share of a `Pool`: codes, numbers, embeddings and scores."""
    sketch, usual, chunks = lens.sketch.to(device), lens.usual.to(device), []
    for sites, rows in lens.look(part, device):
        # A large slab's few adsorbate atoms must be among those that stand for it.
        density = (rows @ usual).masked_fill(sites.numbers == 0, torch.inf)
        kept = density.argsort(dim=1, stable=True)[:, : lens.sites]
        coded = sketch.codes(sites.features, sites.numbers).nan_to_num().clamp(-1e4, 1e4)
        padding = 0, lens.sites - kept.shape[1]
        chunks.append(
            (
                pad(coded.take_along_dim(kept[..., None], 1), (0, 0, *padding)).half(),
                pad(sites.numbers.gather(1, kept), padding).byte(),
                _embedded(rows, sites),
                rows.new_zeros(len(rows)) if sites.forces is None else _score(sites.forces),
            )
        )
    return [torch.cat(column).cpu() for column in zip(*chunks, strict=True)]


def _evidence(lens: _Lens, part: Part, device: torch.device) -> tuple[Tensor, Tensor]:
    """What labels of these frames add to the posterior's precision, and their embeddings."""
    width, embeddings = lens.sketch.width, []
    precision = torch.zeros(width, width, dtype=torch.float64, device=device)
    for sites, rows in lens.look(part, device):
        observed = observations(rows).flatten(0, 1).double()
        precision.addmm_(observed.T, observed)
        embeddings.append(_embedded(rows, sites))
    return precision.cpu(), torch.cat(embeddings).cpu()


def _embedded(rows: Tensor, sites: Sites) -> Tensor:
    return rows[..., :EMBEDDING].sum(1) / sites.numbers.count_nonzero(1).clamp(min=1)[:, None]


def _score(forces: Tensor) -> Tensor:
    """Over the atoms: one model's largest force, or several models' largest disagreement."""
    squares = forces[0].square() if len(forces) == 1 else forces.var(0)
    return squares.sum(-1).amax(1).sqrt()
