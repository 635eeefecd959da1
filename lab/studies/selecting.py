"""`lab select`: of many structures, those that are worth a label."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from lab.cluster.site import HERE, Site, site_for
from lab.config.cost import CostSettings
from lab.config.reading import validate
from lab.config.resources import Resources
from lab.config.selection import Request
from lab.cost.labels import size_law
from lab.data.dataset import Data, Library, as_list
from lab.data.sources import ReadOptions, find
from lab.data.writers import write_frames, writer_for
from lab.evaluation.environments import known_to
from lab.evaluation.pools import pool_of
from lab.files import PathLike, destination
from lab.model_files.loading import Model, load_model
from lab.training.hardware import threads
from models.errors import InputError
from models.learned import LearnedPotential
from strategies.composition import frame_priority
from strategies.draws import generator
from strategies.selection.registry import COMMITTEE, DEFAULT, SELECTORS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chooser:
    method: str
    models: Sequence[LearnedPotential]
    library: Library
    labelled: pl.DataFrame
    target: pl.DataFrame | None = None
    seed: int = 0
    site: Site = HERE

    def choose(
        self, candidates: pl.DataFrame, count: int, costs: pl.Series | None = None
    ) -> pl.DataFrame:
        """Up to `count` of the rows, the best first. With `costs`, the best for what they cost."""
        selector, count = SELECTORS[self.method], min(count, len(candidates))
        if selector.rule is None or not count:
            return candidates.sort(frame_priority(candidates, self.seed, "cap")).head(count)
        pool = pool_of(
            self.models,
            self.library,
            candidates,
            known_to(self.models[0], self.labelled),
            self.target,
            pl.ones(len(candidates), eager=True) if costs is None else costs,
            selector.needs_forces,
            self.site.map,
        )
        return candidates[list(selector.rule(pool, count, generator(self.seed, "select")))]


def unlabelled(candidates: pl.DataFrame, labelled: pl.DataFrame) -> pl.DataFrame:
    """Each structure once, unless it has a label."""
    same = ["geometry", "charge", "lowest_spin_or_own"]
    # An unstated multiplicity is the lowest possible, 1 or 2.
    spin = pl.col("spin").fill_null(2).clip(2).alias(same[-1])
    return (
        candidates.with_columns(spin)
        .unique(same, keep="first", maintain_order=True)
        .join(labelled.with_columns(spin), same, "anti", maintain_order="left")
        .drop(same[-1])
    )


def affordable(picks: pl.DataFrame, costs: pl.Expr, budget: float) -> pl.DataFrame:
    """The first picks, as far as the budget reaches."""
    return picks.filter(costs.cum_sum() <= budget * (1 + 1e-9))


def select(
    pool: Data,
    model: Model | Sequence[Model] = (),
    n: int | None = None,
    to: PathLike | None = None,
    *,
    labelled: Data = (),
    target: Data = (),
    method: str = DEFAULT,
    core_hours: float | None = None,
    seed: int = 0,
) -> Path:
    """Writes `n` structures of the pool, the best first, and returns the file's path.

    Labels in the pool are written too, but play no part in the choice.
    """
    given = {"n": n, "to": to and str(to), "method": method, "core_hours": core_hours, "seed": seed}
    request = validate(Request, {k: v for k, v in given.items() if v is not None}, "select")
    path = destination(request.to)
    writer_for(path)
    sources = [as_list(data or ()) for data in (pool, labelled, target)]
    if any(path.resolve() == f.path.resolve() for s in sources for f in find(s, any_format=True)):
        raise InputError(f"{to} is one of the inputs. Give another name.")
    models = _models(model, request.method)
    with (
        tempfile.TemporaryDirectory(prefix="mlip-lab-") as scratch,
        threads(None),
        site_for(Resources()) if models else nullcontext(HERE) as site,
    ):
        models = [model.to(site.device) for model in models]
        library, options = Library(Path(scratch)), ReadOptions(needs_labels=False)
        everything = library.open(sources[0], options)
        known, aim = (library.open(s, options) if s else everything.clear() for s in sources[1:])
        candidates = unlabelled(everything, known)
        if request.n > len(candidates):
            raise InputError(
                f"The pool has only {len(candidates)} distinct structures that are not labelled"
                " yet. Lower n."
            )
        chooser = Chooser(
            request.method, models, library, known, aim if len(aim) else None, request.seed, site
        )
        if request.core_hours is None:
            picks = chooser.choose(candidates, request.n)
        else:
            price = size_law(known, CostSettings()).core_hours
            picks = chooser.choose(candidates, request.n, candidates.select(price).to_series())
            if (picks := affordable(picks, price, request.core_hours)).is_empty():
                raise InputError(f"{core_hours} core-hours do not cover the first label. Raise it.")
        write_frames(map(library.read, picks["frame_id"]), path)
    log.info("Chose %d of %d structures by %s.", len(picks), len(candidates), request.method)
    return path


def _models(given: Model | Sequence[Model] | None, method: str) -> list[LearnedPotential]:
    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given] if given else []
    if method == COMMITTEE and len(listed) < 2:
        raise InputError("A committee takes several models. Give --model once for each.")
    if method != COMMITTEE and len(listed) > 1:
        raise InputError(f"{method} takes one model. Only a committee takes several.")
    if SELECTORS[method].rule and not listed:
        raise InputError(f"{method} needs a model. Give --model.")
    models = [load_model(model) for model in listed]
    if len({model.cutoff for model in models}) > 1:
        raise InputError("A committee's models must have one cutoff. Train them with one recipe.")
    return models
