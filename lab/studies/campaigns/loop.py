"""The campaign itself."""

import logging
from collections.abc import Callable
from typing import Any

from lab.config.campaign import Campaign, Stop
from lab.data.dataset import Library
from lab.data.frame import Frame
from lab.oracles.oracle import FAILURES
from lab.reporting.text import number as rounded
from lab.studies.campaigns.fitting import fit, models_before
from lab.studies.campaigns.labeller import key_of
from lab.studies.campaigns.picking import Picker
from lab.studies.campaigns.rounds import Arm
from lab.studies.campaigns.setting import Setting
from lab.studies.campaigns.yardstick import with_yardstick
from lab.studies.labelling import HOPELESS
from lab.studies.study_data import StudyData, prepare
from models.errors import InputError

log = logging.getLogger(__name__)
AWAITING = "awaiting labels"
BUDGET, TARGET, PLATEAU, ROUNDS, EXHAUSTED = "budget", "target", "plateau", "rounds", "candidates"
LEAST_GAIN = 0.02  # of the lowest error so far; less counts as a plateau

# Hears of the data once it is known, and again after every round.
Watcher = Callable[[StudyData], None]


def run_campaign(setting: Setting, watch: Watcher) -> str:
    """Goes on from the log, and returns why it ended."""
    scratch = setting.log / "data"
    for labeller in (setting.examiner, *setting.labellers):
        labeller.finish()
    if (config := with_yardstick(setting, Library(scratch))) is None:
        if not setting.config.data.train:  # so that one trip through the user's queue does for both
            _buy(setting, setting.arms[0], 0, None)
        return AWAITING
    data = prepare(config, [config.init], scratch, setting.fidelity)
    is_endless = config.stop.rounds is None and config.stop.core_hours is None
    if is_endless and not data.sets["val"]["fmax"].count():
        raise InputError("data.val has no forces to stop by. Set stop.rounds or stop.core_hours.")
    setting.tariff.learn(data.pool.filter(fidelity=setting.fidelity))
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
    must_gain = needs_labels and arm is setting.arms[0]
    if not round.has_picked:
        picker = Picker(setting, arm, models_before(setting, arm, number), data)
        can_pay = not must_gain or setting.left() > 0
        picks = picker.picks() if needs_labels and can_pay else []
        if must_gain and not picks and not _has_news(setting, arm, number):
            return EXHAUSTED if can_pay and not picker.has_choice else BUDGET
        round.notes.settings = setting.plan.adjustable
        round.pick(picks)
    if round.notes.labels is not None:
        return None
    quorum = 1.0 if number == config.stop.rounds else config.select.quorum
    complete = []
    for labeller in setting.labellers:
        frames = [*labeller.recall(arm.picks), *round.picks]
        frames = setting.exclusions.allowed(frames, spared=frames)
        complete.append(labeller.obtain(frames, quorum, setting.left))
    if not all(complete):
        return AWAITING
    if must_gain and setting.is_limited and not _has_news(setting, arm, number):
        return BUDGET
    labels = setting.labels
    own = [labels[key] for key in map(key_of, round.picks) if key in labels]
    if needs_labels:
        _require_some([f for f in own if f.info["fidelity"] == setting.fidelity], number, setting)
    setting.exclusions.add_rejected(labels.values())
    round.notes.labels = [key for key in map(key_of, arm.picks) if key in labels]
    round.save()
    return None


def _has_news(setting: Setting, arm: Arm, number: int) -> bool:
    """Whether the arm has labels that its last model lacks, if need be after waiting for some."""
    trained_on = set(arm.rounds[number - 1].notes.labels or ()) if number else set()
    wanted = set(map(key_of, arm.picks)) - trained_on
    for labeller in setting.labellers if wanted.isdisjoint(setting.labels) else ():
        labeller.finish()
    return not wanted.isdisjoint(setting.labels)


def _require_some(labels: list[Frame], number: int, setting: Setting) -> None:
    """An oracle that has stopped working must not pass for a plateau."""
    reasons = [label.info.get("rejected_for") for label in labels]
    has_failed = set(reasons) <= set(FAILURES)
    if all(reasons) and (not number or (has_failed and len(reasons) >= HOPELESS)):
        last = f" The last: {reasons[-1]}, {labels[-1].info['rejected_detail']}." if labels else ""
        mend = "with oracle.retry_failed=true" if has_failed else "with a new --out"
        raise InputError(
            f"Round {number} got no label that can be trained on.{last} Mend that, and run the"
            f" command {mend}."
        )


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
