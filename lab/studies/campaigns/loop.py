"""The campaign itself."""

import logging
from collections.abc import Callable
from typing import Any

from lab.config.campaign import Campaign, Stop
from lab.data.dataset import Library
from lab.reporting.text import number as rounded
from lab.studies.campaigns.fitting import fit, models_before
from lab.studies.campaigns.labeller import key_of
from lab.studies.campaigns.picking import Picker
from lab.studies.campaigns.rounds import Arm
from lab.studies.campaigns.setting import Setting
from lab.studies.campaigns.yardstick import with_yardstick
from lab.studies.study_data import StudyData, prepare

log = logging.getLogger(__name__)
AWAITING = "awaiting labels"
BUDGET, TARGET, PLATEAU, ROUNDS, EXHAUSTED = "budget", "target", "plateau", "rounds", "candidates"
LEAST_GAIN = 0.02  # of the lowest error so far; less counts as a plateau

# Hears of the data once it is known, and again after every round.
Watcher = Callable[[StudyData], None]


def run_campaign(setting: Setting, watch: Watcher) -> str:
    """Goes on from the log, and returns why it ended."""
    scratch = setting.log / "data"
    if (config := with_yardstick(setting, Library(scratch))) is None:
        if not setting.config.data.train:  # so that one trip through the user's queue does for both
            _buy(setting, setting.arms[0], 0, None)
        return AWAITING
    data = prepare(config, [config.init], scratch, setting.fidelity)
    watch(data)
    while not (reason := _next_round(setting, config, data)):
        watch(data)
    for labeller in setting.labellers:
        labeller.finish()
    return reason


def _next_round(setting: Setting, config: Campaign, data: StudyData) -> str | None:
    """Of each arm. Returns a reason if there is to be none."""
    active = setting.arms[0]
    number = min(len(arm.rows) for arm in setting.arms)
    if number == len(active.rows) and (reason := goal_reached(config.stop, active.rows)):
        return reason
    arms = [arm for arm in setting.arms if len(arm.rows) == number]
    reasons = [_buy(setting, arms[0], number, data)]
    if reasons[0] in (None, AWAITING):
        reasons += [_buy(setting, arm, number, data) for arm in arms[1:]]
    if reason := next(filter(None, reasons), None):
        return reason
    for arm in arms:
        fit(setting, config, data, arm, number)
        _show(arm.rows[-1], setting)
    return None


def _buy(setting: Setting, arm: Arm, number: int, data: StudyData | None) -> str | None:
    """Proposes, selects and labels, as far as that is not done. Returns a reason if it cannot."""
    round, config = arm.round(number), setting.config
    needs_labels = bool(number or not config.data.train)
    is_active = arm is setting.arms[0]
    if not round.has_picked:
        if needs_labels and is_active and setting.left() <= 0:
            return BUDGET
        picker = Picker(setting, arm, models_before(setting, arm, number), data)
        picks = picker.picks() if needs_labels else []
        if needs_labels and is_active and not picks:
            return BUDGET if picker.has_choice else EXHAUSTED
        round.notes.settings = config.model_dump(mode="json", include=set(config.swept))
        round.pick(picks)
    if round.notes.labels is not None:
        return None
    quorum = 1.0 if number == config.stop.rounds else config.select.quorum
    late = [frame for earlier in arm.rounds[:number] for frame in earlier.picks]
    complete = []
    for labeller in setting.labellers:
        frames = setting.exclusions.allowed([*labeller.recall(late), *round.picks])
        complete.append(labeller.obtain(frames, quorum, setting.left))
    labels = setting.labels
    setting.exclusions.add_rejected(labels.values())
    if not all(complete):
        return AWAITING
    keys = [key for key in map(key_of, (*late, *round.picks)) if key in labels]
    if number and is_active and keys == arm.rounds[number - 1].notes.labels and setting.is_limited:
        return BUDGET
    round.notes.labels = keys
    round.save()
    return None


def goal_reached(stop: Stop, rows: list[dict[str, Any]]) -> str | None:
    errors = [row["val_force_mae"] for row in rows if row["val_force_mae"] is not None]
    if errors and stop.force_mae and errors[-1] <= stop.force_mae:
        return TARGET
    if stop.rounds is not None and len(rows) > stop.rounds:
        return ROUNDS
    if stop.plateau and len(errors) > stop.plateau:
        before, since = errors[: -stop.plateau], errors[-stop.plateau :]
        return PLATEAU if min(since) > (1 - LEAST_GAIN) * min(before) else None
    return None


def _show(row: dict[str, Any], setting: Setting) -> None:
    log.info(
        "Round %d, %s: %d frames, validation force MAE %s meV/Å. Spent in all: %.3g core-hours.",
        row["round"],
        row["arm"],
        row["n_train_frames"],
        rounded(row["val_force_mae"]),
        setting.spent(),
    )
