"""One campaign, from its log to its end, in this process."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lab.cluster.site import Site
from lab.studies.campaigns.folder import outcome, require_same
from lab.studies.campaigns.loop import run_campaign
from lab.studies.campaigns.setting import Plan, Setting
from lab.studies.study_data import StudyData
from lab.training.hardware import threads


def run_single(
    plan: Plan,
    out: Path,
    log: Path,
    site: Site,
    tell: Callable[[dict[str, Any]], None],
    is_swept: bool = False,
) -> None:
    """`tell` gets the outcome so far after every round, and at the end."""
    seen: StudyData | None = None

    def watch(data: StudyData) -> None:
        nonlocal seen
        require_same(setting, seen := data)
        tell(outcome(setting, data, None))

    with ExitStack() as stack, threads(plan.config.resources.cores):
        setting = Setting(plan, out, log, stack, site, is_swept)
        require_same(setting)
        reason = run_campaign(setting, watch)
        tell(outcome(setting, seen, reason))
