"""A selector as a knob of composition: it chooses from labelled frames, blind to their labels."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from lab.cluster.site import Site
from lab.config.recipe import Recipe
from lab.evaluation.environments import known_to
from lab.studies.selecting import Chooser
from lab.studies.study_data import StudyData
from models.learned import LearnedPotential
from strategies.replay import diverse_order


def scouted(
    recipe: Recipe,
    data: StudyData,
    first: pl.DataFrame,
    models: Sequence[LearnedPotential],
    site: Site,
) -> dict[str, Any]:
    """`models` were trained on the `first` frames, which stay."""
    meter, knobs = site.meter(recipe.cost), recipe.compose
    uncapped = recipe.model_copy(update={"compose": knobs.model_copy(update={"n_frames": None})})
    rest = data.chosen(uncapped).join(first, "frame_id", "anti", maintain_order="left")
    known, count = known_to(models[0], rest), (knobs.n_frames or 0) - len(first)
    # What the models cannot run is news to them, and gets its share, or at least one frame.
    novel = diverse_order(rest.join(known, "frame_id", "anti"), recipe.seed)
    novel = novel.head(-(-count * len(novel) // max(len(rest), 1)))
    chooser = Chooser(knobs.selector, models, data.library, first, seed=recipe.seed, site=site)
    chosen = pl.concat([first, novel, chooser.choose(known, count - len(novel))])
    return {
        "frames": chosen["content"].to_list(),
        "core_hours": meter.lap(),
    }
