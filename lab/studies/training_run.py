"""`lab train`: one recipe, in this process."""

import logging
import shutil

from lab.cluster.session import dashboard_hint
from lab.cluster.site import is_spread, site_for
from lab.config.loading import load
from lab.config.reading import Config, Override
from lab.config.recipe import Recipe
from lab.files import PathLike, atomic
from lab.reporting.dashboards import how_to_open
from lab.reporting.results import Results, write_table
from lab.studies.clock import duration
from lab.studies.opening import open_study
from lab.studies.rows import result_row
from lab.studies.running import run_trials
from lab.training.loop import Progress
from models.errors import InputError

log = logging.getLogger(__name__)


def train(config: Config, *overrides: Override, out: PathLike) -> Results:
    """Trains one recipe into `out`.

    Running it again resumes it. The result serves as a model too.
    """
    recipe = load(Recipe, config, overrides)
    recipe = recipe.on_workers() if is_spread(recipe.resources) else recipe
    steps = recipe.train.steps

    def show(progress: Progress) -> None:
        left = duration(progress.wall_seconds * (steps / progress.step - 1))
        error = progress.history[-1]["val_force_mae"]
        log.info(
            "Step %d of %d: validation force MAE %.1f meV/Å, %s left.",
            progress.step,
            steps,
            error,
            left,
        )

    with open_study(recipe, out, [{}], n_trials=1) as study:
        trial = study.trial({})
        try:
            if not trial.finished:
                with site_for(recipe.resources, study.folder, study.inputs) as site:
                    log.info("%s", how_to_open(study.folder, dashboard_hint(), has_search=False))
                    run_trials(site, [trial], study.folder.name, show)
        except FloatingPointError as error:
            trial.fail(str(error))
            raise InputError(f"Training failed: {error}.") from error
        finally:
            if trial.record:
                write_table([result_row(trial)], study.folder)
        with atomic(study.folder / "model") as partial:
            shutil.copytree(trial.folder / "model", partial)
    return Results.open(study.folder)
