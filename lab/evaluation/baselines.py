"""What a model has to beat: references alone, and the model that it started from."""

import numpy as np
import polars as pl

from lab.config.recipe import Recipe
from lab.evaluation.metrics import frame_errors, summarise
from lab.training.examples import ENERGY_COLUMNS, Examples
from lab.training.offsets import plain_references, terms_of
from lab.training.training_data import TrainingData
from models.learned import LearnedPotential
from strategies.formulas import elements_of


def baseline_errors(
    frames: pl.DataFrame,
    recipe: Recipe,
    data: TrainingData,
    start: LearnedPotential,
    base: LearnedPotential | None,
) -> dict[str, float | None]:
    """`start` is the model at step 0, and `base` the one that it was made from."""
    column, errors = ENERGY_COLUMNS[start.blueprint.target], []
    trained = data.with_energies(start.blueprint.target)
    for (fidelity,), scored in frames.drop_nulls(column).group_by("fidelity", maintain_order=True):
        if fidelity in trained:
            references = plain_references(trained[fidelity], recipe, data, start.blueprint)
            predicted = terms_of(start.blueprint).summed(scored, references)
            errors.append(scored[column].to_numpy() - predicted)
    result = {
        "energy_mae_references": (
            1000 * float(np.abs(np.concatenate(errors)).mean()) if errors else None
        )
    }
    if base is None:
        return result
    # Where the base lacks an element, the same weights with that element added stand in.
    model = (
        base.to(start.device)
        if elements_of(frames["formula"]) <= set(base.domain.elements)
        else start
    )
    scores = summarise(frame_errors(model, Examples(data.library, frames, model.blueprint)))
    return result | {f"{key}_start": scores[key] for key in ("force_mae", "energy_mae")}
