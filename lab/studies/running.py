"""Runs a trial, and first the trials that it builds on, unless they have run."""

from collections.abc import Sequence
from functools import partial

from lab.cluster.site import Site
from lab.cluster.teams import Tell
from lab.config.recipe import PRETRAIN
from lab.files import remove, write_record
from lab.locks import locked
from lab.model_files.foundation import FOUNDATION_MODELS
from lab.model_files.loading import load_model
from lab.objects import fetch
from lab.reporting.dashboards import curves
from lab.studies.early_stopping import is_beaten
from lab.studies.experiment import CHECKPOINT, run_experiment
from lab.studies.rows import dotted, projected_cost
from lab.studies.scouting import scouted
from lab.studies.trial import RECORD, Trial
from lab.training.hardware import threads
from lab.training.loop import Progress, Report
from lab.training.team import Team
from models.learned import LearnedPotential

MEMBER_STRIDE = 1_000_003


def run_trials(
    site: Site, trials: Sequence[Trial], name: str, hear: Tell | None = None, may_stop: bool = False
) -> None:
    """One after the other. `hear` gets the `Progress` at each validation."""
    try:
        if not all(trial.finished for trial in trials):
            site.train(partial(_run_all, trials, name, may_stop), name, hear)
    finally:
        for trial in trials:
            trial.refresh()


def _run_all(trials: Sequence[Trial], name: str, may_stop: bool, team: Team, tell: Tell) -> None:
    for trial in trials:

        def report(progress: Progress, trial: Trial = trial) -> bool:
            tell(progress)
            return may_stop and is_beaten(
                trial.study.folder, trial.recipe.seed, projected_cost(trial, progress), progress
            )

        _run(trial, name, team, report)


def _run(trial: Trial, name: str, team: Team, report: Report = lambda progress: False) -> None:
    # Trials can share a pretraining, and a killed sweep's worker can outlive it by a moment.
    with locked(trial.folder / ".lock"), threads(trial.recipe.resources.cores):
        fetch(trial.folder)
        if not trial.finished:
            _choose(trial, name, team)
            base, seed = _base(trial, team), trial.recipe.seed + MEMBER_STRIDE * trial.member
            recipe = trial.recipe.model_copy(update={"seed": seed})
            data, sets = trial.composed(), {} if trial.is_scout else trial.study.data.sets
            with curves(trial.study.folder, f"{name} {trial.key}", dotted(trial.settings)) as plot:

                def heard(progress: Progress) -> bool | None:
                    plot(progress.history[-1])
                    return report(progress)

                outcome = run_experiment(recipe, data, sets, base, trial.folder, team, heard)
            write_record(trial.folder / RECORD, {"settings": trial.settings, **outcome})
        if trial.finished:  # one that was stopped may go on some day
            remove(trial.folder / CHECKPOINT)


def _choose(trial: Trial, name: str, team: Team) -> None:
    for scout in (scouts := trial.scouts()):
        _run(scout, f"scout for {name}", team)
    if scouts and not fetch(trial.choice).exists():
        models = [load_model(scout.folder).to(team.device) for scout in scouts]
        write_record(
            trial.choice,
            scouted(
                trial.recipe,
                trial.study.data,
                scouts[0].composed().new,
                models,
                Site(gpus=team.gpus),
            ),
        )


def _base(trial: Trial, team: Team) -> LearnedPotential | None:
    if trial.recipe.init == PRETRAIN:
        _run(earlier := trial.pretraining(), PRETRAIN, team)
        return load_model(earlier.folder)
    return starting_point(trial)


def starting_point(trial: Trial) -> LearnedPotential | None:
    """The model that the user gave, if any."""
    if (init := trial.recipe.init) in FOUNDATION_MODELS:  # each node has its own download
        return load_model(str(init))
    return load_model(trial.study.inits[init].path) if init and init != PRETRAIN else None
