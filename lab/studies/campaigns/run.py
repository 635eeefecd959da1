"""`lab campaign`."""

import logging

from lab.cluster.session import dashboard_hint
from lab.cluster.site import is_spread, site_for
from lab.config.campaign import load_campaign
from lab.config.reading import Config, Override
from lab.files import PathLike, destination
from lab.reporting.dashboards import how_to_open
from lab.reporting.results import Results
from lab.studies.campaigns.folder import opened_folder, write_results
from lab.studies.campaigns.setting import Plan
from lab.studies.campaigns.single import run_single
from lab.studies.campaigns.sweeping import sweep_campaigns

log = logging.getLogger(__name__)


def campaign(config: Config, *overrides: Override, out: PathLike) -> Results:
    """Buys labels round by round until a stop rule holds. Running it again resumes or extends it.

    The result serves as a model too.
    """
    settings, folder = load_campaign(config, overrides), destination(out).resolve()
    if settings.space or settings.seeds:
        sweep_campaigns(settings, folder)
    else:
        plan = Plan.of(settings.on_workers() if is_spread(settings.resources) else settings)
        with (
            opened_folder(folder, [plan]),
            site_for(settings.resources, folder, plan.inputs) as site,
        ):
            log.info("%s", how_to_open(folder, dashboard_hint(), has_search=False))
            run_single(
                plan, folder, folder, site, lambda now: write_results(folder, settings, [now])
            )
    return Results.open(folder)
