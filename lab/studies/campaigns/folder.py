"""A campaign's `--out` folder: who may write to it, and what it says of the results."""

import shutil
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lab.config.campaign import Campaign
from lab.data.catalogue import IS_LABELLED
from lab.data.store import Store, fold_journal, writing
from lab.files import atomic, digest, read_record, sole_writer, write_record
from lab.objects import fetch
from lab.oracles.ledger import claim_fidelity
from lab.oracles.oracle import Oracle
from lab.oracles.task import CALCULATIONS
from lab.reporting.page import report
from lab.reporting.results import STUDY, TRIALS, write_table
from lab.studies import opening
from lab.studies.campaigns.exclusions import Exclusions
from lab.studies.campaigns.labeller import key_of
from lab.studies.campaigns.setting import ROUNDS, STORE, YARDSTICK, Plan, Setting
from lab.studies.labelling import AWAITING, list_awaited
from lab.studies.study_data import StudyData
from models.errors import InputError

IDENTITY = "identity.json"
CLAIMS = *opening.CLAIMS, STORE, YARDSTICK, ROUNDS, "campaigns"


@contextmanager
def opened_folder(out: Path, plans: Sequence[Plan]) -> Iterator[None]:
    """On leaving, the labels in the stores' journals are folded into shards."""
    config = plans[0].config
    if any(plan.init and plan.init.path == out / "model" for plan in plans):
        raise InputError(
            f"init is the model in {out}, which would be replaced. Give another --out."
        )
    with sole_writer(out, STUDY, CLAIMS):
        if (out / STUDY).exists() and "oracle" not in read_record(out / STUDY)["config"]:
            raise InputError(f"{out} holds a run that is no campaign. Give another --out.")
        if not (out / STUDY).exists():  # from here on, a failure must not clear the folder
            write_record(out / STUDY, _record(config, {}, 0))
        Exclusions(out).add(dict.fromkeys(config.exclude, "from the config"))
        oracles = [oracle for plan in plans for oracle in plan.oracles]
        with _store(out / STORE, oracles), _store(out / YARDSTICK, oracles[:1]):
            yield


@contextmanager
def _store(path: Path, oracles: Sequence[Oracle]) -> Iterator[None]:
    with writing(path):
        try:
            for oracle in oracles:
                claim_fidelity(fold_journal(path), oracle.fidelity_name(), oracle.method())
            yield
        finally:
            fold_journal(path)


def require_same(setting: Setting, data: StudyData | None = None) -> None:
    """Later rounds build on earlier ones, and are compared with them, so these must stay."""
    config, init = setting.config, setting.plan.init
    parts: dict[str, Any] = {"oracle": setting.examiner.job.method, "seed": config.seed}
    parts["yardstick"] = config.data.val is None and config.yardstick.model_dump(mode="json")
    if config.data.val is None and not config.yardstick.systems:
        parts["systems"] = setting.plan.identity  # as the yardstick is made of them
    if data:
        parts |= config.model_dump(include={"model", "compose"})
        parts |= {"data": data.digest, "init": init.digest if init else config.init}
    path = setting.log / IDENTITY
    before = read_record(path) if path.exists() else {}
    if config.cheap or "cheap" in before:
        parts["cheap"] = [labeller.job.method for labeller in setting.labellers[1:]]
    now = {name: digest(part) for name, part in parts.items()}
    is_trained = bool(setting.arms[0].rows)
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    if changed and (is_trained or (not data and _has_bought(setting))):
        raise InputError(
            f"{setting.out} holds a campaign with another `{changed[0]}`. Give a new --out; with"
            f" {setting.out / STORE} under data.train, it starts from these labels."
        )
    if changed and not data:  # nothing came of its picks
        setting.forget()
        before = {}
    write_record(path, before | now)


def _has_bought(setting: Setting) -> bool:
    """Whether a pick in the log has a label, or may be about to get one."""
    for name, picks in ((YARDSTICK, setting.yardstick.picks), (STORE, setting.arms[0].picks)):
        keys, store = set(map(key_of, picks)), Store(setting.out / name)
        labelled = set(store.catalogue.filter(IS_LABELLED)["label_key"])
        begun = keys - set(store.catalogue["label_key"])
        if keys & labelled or any((store.path / CALCULATIONS / key).exists() for key in begun):
            return True
    return False


def outcome(setting: Setting, data: StudyData | None, reason: str | None) -> dict[str, Any]:
    """What the results need to know of one campaign."""
    current, cautions = setting.plan.adjustable, []
    if setting.examiner.job.queue and not setting.tariff.is_known:
        cautions.append(
            "What is reserved is a guess, as no label is timed yet. Set cost.label_seconds."
        )
    for number, round in enumerate(setting.arms[0].rounds):
        if round.has_picked and round.notes.settings != current:
            names = [name for name in current if round.notes.settings.get(name) != current[name]]
            cautions.append(f"Round {number} was begun with other settings of {', '.join(names)}.")
    labellers = setting.examiner, *setting.labellers
    return {
        "rows": [row for arm in setting.every_arm for row in arm.rows],
        "sets": data.described_sets() if data else {},
        "notes": [*data.leaks, *data.notes] if data else [],
        "cautions": cautions,
        "ended_by": reason,
        "bill": setting.bill(),
        "awaited": [str(folder) for labeller in labellers for folder in labeller.awaited],
    }


def final_row(outcome: dict[str, Any]) -> dict[str, Any] | None:
    return next((row for row in reversed(outcome["rows"]) if row["arm"] == "active"), None)


def write_results(out: Path, config: Campaign, outcomes: Sequence[dict[str, Any]]) -> None:
    rows = [row for each in outcomes for row in each["rows"]]
    awaited = list(dict.fromkeys(folder for each in outcomes for folder in each["awaited"]))
    summary: dict[str, Any] = {
        "sets": next((each["sets"] for each in outcomes if each["sets"]), {}),
        **{
            kind: list(dict.fromkeys(line for each in outcomes for line in each[kind]))
            for kind in ("notes", "cautions")
        },
        "ended_by": ", ".join(sorted({each["ended_by"] for each in outcomes} - {None})) or None,
        "spent_core_hours": sum(ChainMap(*(each["bill"] for each in outcomes)).values()),
        "awaited": len(awaited),
    }
    write_record(out / STUDY, _record(config, summary, len(rows)))
    write_table(rows, out)
    list_awaited(out / AWAITING, awaited)
    if finals := list(filter(None, map(final_row, outcomes))):
        latest = min(finals, key=lambda row: row["val_force_mae"] or 0)
        with atomic(out / "model") as partial:
            shutil.copytree(fetch(out / TRIALS / latest["trial"] / "model"), partial)
    report(out)


def _record(config: Campaign, summary: dict[str, Any], n_rows: int) -> dict[str, Any]:
    given = config.model_dump(mode="json", exclude_unset=True)
    record = {"config": given, "versions": opening.versions(), "trials": n_rows}
    return {**record, "sets": {}, "notes": [], **summary}
