"""`lab eval`: a model's errors on labelled data."""

import logging
from collections.abc import Sequence
from typing import Any

import polars as pl

from lab.data.adsorption import with_adsorption_energies
from lab.data.catalogue import IS_LABELLED, ISOLATED_ATOM, SCHEMA
from lab.data.dataset import Data, Library, opened
from lab.data.sources import ReadOptions
from lab.evaluation.metrics import ENERGY_THRESHOLD, frame_errors, metrics, summarise
from lab.evaluation.slices import slice_values
from lab.model_files.loading import Model, load_model
from lab.training.examples import Examples
from lab.training.hardware import best_device
from models.condition import UNNAMED_FIDELITY, Condition
from models.errors import InputError, at
from models.learned import LearnedPotential
from strategies.formulas import elements_of, has_other_elements

log = logging.getLogger(__name__)

USUAL_SLICES = ("fidelity", "is_spin_off", "charge", "spin")  # shown wherever they vary
_COMPARED = pl.col("components").filter(pl.col("rise").is_not_null()).sum()
FORGETTING = (1000 * pl.col("rise").sum() / _COMPARED).fill_nan(None)


def evaluate(
    model: Model,
    data: Data,
    *,
    by: str | Sequence[str] = (),
    fidelity: str | None = None,
    baseline: Model | None = None,
    threshold: float = ENERGY_THRESHOLD,
) -> dict[str, Any]:
    """Errors in meV and meV/Å, overall and under `slices` for each name in `by`.

    `fidelity` names the data's. With `baseline`, the model before fine-tuning, `forgetting` is the
    rise in force MAE, and the slice `new_elements` is about that model's elements.
    """
    potential = load_model(model).to(best_device())
    before = None if baseline is None else load_model(baseline).to(best_device())
    with opened(data, ReadOptions(fidelity=fidelity)) as (library, everything):
        frames = with_adsorption_energies(
            everything.filter(IS_LABELLED), everything, potential.blueprint.gas_references
        )
        if len(larger := frames.filter(pl.col("kind") != ISOLATED_ATOM)):
            frames = larger
        if fidelity is None:
            default = potential.domain.default_fidelity
            frames = frames.with_columns(pl.col("fidelity").replace(UNNAMED_FIDELITY, default))
        _require_scorable(potential, frames)
        errors = frame_errors(potential, Examples(library, frames, potential.blueprint))
        result = {"frames": len(frames), **summarise(errors, threshold)}
        if result["unseen_share"]:
            log.warning(
                "%.0f%% of the frames hold an element or condition that the model never saw.",
                100 * result["unseen_share"],
            )
        aggregations = metrics(threshold)
        if before is not None:
            errors = _with_rise(errors, before, library)
            aggregations["forgetting"] = FORGETTING
            result["forgetting"] = errors.select(FORGETTING).item()

        names = [by] if isinstance(by, str) else list(by)
        names = names or [name for name in USUAL_SLICES if frames[name].n_unique() > 1]
        known = (before or potential).domain.trained_elements
        result["slices"] = {
            name: (
                errors.with_columns(value=slice_values(name, frames, library, known))
                .group_by("value")
                .agg(frames=pl.len(), **aggregations)
                .sort("value")
                .to_dicts()
            )
            for name in names
        }
    return result


def _with_rise(errors: pl.DataFrame, before: LearnedPotential, library: Library) -> pl.DataFrame:
    """Adds each frame's rise in force error. It is null where `before` lacks an element."""
    listed = errors.filter(~has_other_elements(errors["formula"], before.domain.elements))
    earlier = frame_errors(before, Examples(library, listed.select(*SCHEMA), before.blueprint))
    rises = listed.select("frame_id", rise=pl.col("force_abs") - earlier["force_abs"])
    return errors.join(rises, on="frame_id", how="left", maintain_order="left")


def _require_scorable(model: LearnedPotential, frames: pl.DataFrame) -> None:
    """Elements that the model lists but was not trained on are scored, as in its study."""
    domain = model.domain
    if frames.is_empty():
        raise InputError("The data has no labelled frame.")
    usual = next(iter(domain.seen))
    with at("data"):
        domain.require(usual, elements_of(frames["formula"]) - set(domain.elements))
    for name in set(frames["fidelity"]):
        if domain.complete(Condition(name), ()).fidelity in domain.fidelities:
            continue
        known = ", ".join(domain.fidelities)
        raise InputError(
            f"The model never saw fidelity '{name}'; it knows {known}. To score the data as one of"
            " those, name it with --fidelity."
        )
