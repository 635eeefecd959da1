"""A round's last stage: train on all that its arm has bought, and write its row of the results."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from lab.config.campaign import Campaign
from lab.evaluation.environments import known_to
from lab.evaluation.metrics import frame_errors, summarise
from lab.model_files.loading import load_model, model_digest
from lab.reporting.results import TRIALS
from lab.studies.campaigns.labeller import key_of
from lab.studies.campaigns.rounds import Arm
from lab.studies.campaigns.setting import Setting
from lab.studies.campaigns.stability import stable_share
from lab.studies.checks import check_study
from lab.studies.rows import compute_cost, dotted, result_row, source_text
from lab.studies.running import run_trials
from lab.studies.study_data import StudyData
from lab.studies.trial import StartingModel, Study, Trial
from lab.training.examples import Examples
from lab.training.optimizer import NEW_RATE
from models.errors import InputError
from strategies.selection.registry import COMMITTEE

# Each round adds its own to these columns.
SUMMED = "train_core_hours", "train_gpu_hours", "sampling_core_hours", "selection_core_hours"


def models_before(setting: Setting, arm: Arm, number: int) -> list[Path]:
    if number:
        return [setting.out / TRIALS / key / "model" for key in arm.rounds[number - 1].notes.trials]
    return [setting.plan.init.path] if setting.plan.init else []


def fit(setting: Setting, config: Campaign, given: StudyData, arm: Arm, number: int) -> None:
    """`config` has its `data` complete, and `given` is that data."""
    notes, labels = arm.rounds[number].notes, setting.labels
    data = given
    if keys := [key for key in notes.labels or () if key in labels]:
        bought = given.library.cached(keys, (labels[key] for key in keys)).catalogue
        data = given.with_bought(bought, config.cost)
    before = models_before(setting, arm, number)
    members = range(config.select.committee_size if arm.method == COMMITTEE else 1)
    trials = [_trial(setting, config, data, before if number else [], member) for member in members]
    check_study(trials[0].study, [trials[0].recipe])
    try:
        run_trials(setting.site, trials, f"{arm.name}, round {number}, seed {config.seed}")
    except FloatingPointError as error:
        raise InputError(f"Training failed in round {number}: {error}.") from error

    measured = [(trial.record or {})["measured"] for trial in trials]
    row = result_row(trials[0]) | _settings(setting.config, arm, number)
    own = {name: sum(each[name] for each in measured) for name in SUMMED[:2]}
    own |= {
        f"{stage}_core_hours": notes.core_hours.get(stage, 0.0)
        for stage in ("sampling", "selection")
    }
    earlier = arm.rounds[number - 1].notes.row or {} if number else {}
    row |= {name: own[name] + earlier.get(name, 0.0) for name in SUMMED}
    row["init_core_hours"] = earlier.get("init_core_hours", row["init_core_hours"])
    for name in data.sets if earlier else ():  # against the user's model, not the last round's
        start = row[f"{name}_force_mae_start"] = earlier.get(f"{name}_force_mae_start")
        row[f"{name}_forgetting"] = None if start is None else row[f"{name}_force_mae"] - start
    parts = "label", "replay", "init", "sampling", "selection"
    row["cost"] = compute_cost(row, config.cost) + sum(row[f"{part}_core_hours"] for part in parts)

    meter = setting.site.meter(config.cost)
    new = data.bought.filter(
        pl.col("label_key").is_in(list(map(key_of, arm.rounds[number].picks))),
        fidelity=setting.fidelity,
    )
    row |= {
        "n_candidates": notes.n_candidates,
        "n_new_labels": len(new),
        "n_cheap_frames": len(data.bought.filter(pl.col("fidelity") != setting.fidelity)),
        "n_rejected_labels": len(keys) - len(data.bought),
        "efforts": json.dumps(notes.efforts),
        **_errors_ahead(before, data, new),
        "md_stable_share": stable_share(setting.plan, setting.site, trials[0].folder / "model"),
    }
    notes.core_hours.update(train=compute_cost(own, config.cost), checks=meter.lap())
    notes.trials, notes.row = [trial.key for trial in trials], row
    arm.rounds[number].save()


def _trial(
    setting: Setting, config: Campaign, data: StudyData, before: list[Path], member: int
) -> Trial:
    init, changes = setting.plan.init, dict[str, Any]()
    inits = {str(config.init): init} if init else {}
    if config.warm_start and member < len(before):
        name = str(before[member])
        inits = {name: StartingModel(before[member], model_digest(before[member]))}
        # A model of a few rounds is too young for the gentle rate that suits a pretrained one.
        rate = config.train.learning_rate or (None if config.init else NEW_RATE)
        changes = {
            "init": name,
            "train": config.train.model_copy(
                update={"learning_rate": rate, "references": "linear"}
            ),
            "cost": config.cost.model_copy(update={"init": "sunk"}),
        }
    recipe = config.model_copy(update=changes)
    return Trial(Study(setting.out, recipe, data, inits), recipe, member=member)


def _settings(config: Campaign, arm: Arm, number: int) -> dict[str, Any]:
    """As the user gave them, so that rounds differ only in `round`."""
    given = config.model_dump(
        include={"train", "select", "samplers", "cheap", "warm_start", "init"}
    )
    given["model"] = config.model.model_dump() | (
        {} if config.init else asdict(config.model.shape())
    )
    val = "yardstick" if config.data.val is None else source_text(config.data.val)
    return dotted({**given, "data": {"val": val}, "round": number, "arm": arm.name})


def _errors_ahead(before: list[Path], data: StudyData, new: pl.DataFrame) -> dict[str, Any]:
    """Of the last model on the new labels: how much they had to teach."""
    errors = {}
    if before and len(new := known_to(model := load_model(before[0]), new)):
        errors = summarise(frame_errors(model, Examples(data.library, new, model.blueprint)))
    return {f"new_{name}": errors.get(name) for name in ("force_mae", "energy_mae_per_atom")}
