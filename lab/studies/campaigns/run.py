"""`lab campaign`."""

from pathlib import Path

from lab.config.campaign import load_campaign
from lab.config.reading import Config, Override
from lab.files import PathLike
from lab.reporting.results import Results
from lab.studies.campaigns.folder import opened_folder, write_results
from lab.studies.campaigns.setting import Plan
from lab.studies.campaigns.single import run_single
from lab.studies.campaigns.sweeping import sweep_campaigns


def campaign(config: Config, *overrides: Override, out: PathLike) -> Results:
    """Buys labels round by round until a stop rule holds. Running it again resumes or extends it.

    The result serves as a model too.
    """
    settings, folder = load_campaign(config, overrides), Path(out).expanduser().resolve()
    if settings.space or settings.seeds:
        sweep_campaigns(settings, folder)
    else:
        plan = Plan.of(settings)
        with opened_folder(folder, [plan]):
            run_single(plan, folder, folder, lambda now: write_results(folder, settings, [now]))
    return Results.open(folder)
