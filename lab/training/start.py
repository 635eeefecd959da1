"""The model at step 0: a new one scaled to the data, or a trained one made ready for it."""

import polars as pl
import torch

from lab.config.recipe import Recipe
from lab.training.blueprint import blueprint_for
from lab.training.examples import Examples, batched
from lab.training.offsets import set_references
from lab.training.training_data import TrainingData
from models.extension import extended
from models.learned import LearnedPotential
from strategies.replay import diverse_order

CALIBRATION_FRAMES = 16
CALIBRATION_WORK = 3_000  # fixed, so that the start does not depend on the threads


def starting_model(
    recipe: Recipe, data: TrainingData, base: LearnedPotential | None, device: torch.device
) -> LearnedPotential:
    blueprint = blueprint_for(recipe, data, base.blueprint if base else None)
    generator = torch.Generator().manual_seed(recipe.seed)
    if base is None:
        model = LearnedPotential(blueprint)
        sample = Examples(
            data.library,
            diverse_order(data.frames, recipe.seed).head(CALIBRATION_FRAMES),
            blueprint,
        )
        model.initialise(generator, next(batched(sample, model.device, CALIBRATION_WORK))[0])
        components = pl.col("n_free").filter(pl.col("force_rms").is_not_null()).sum()
        rms = data.frames.select(
            ((pl.col("force_rms") ** 2 * pl.col("n_free")).sum() / components).sqrt().fill_nan(0)
        )
        model.scales.fill_(rms.item() or 1.0)
    else:
        model = extended(base, blueprint, generator)
    model = model.to(device).eval()
    set_references(model, base, recipe, data)
    return model
