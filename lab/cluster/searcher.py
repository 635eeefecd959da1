"""A schedule in the form of Tune's search algorithms. Import it only inside a Ray session."""

import json
from typing import TYPE_CHECKING, Any

from ray.tune.search import Searcher

if TYPE_CHECKING:
    from lab.cluster.tune import Job, Schedule


class ScheduleSearcher(Searcher):
    def __init__(self, schedule: "Schedule") -> None:
        super().__init__()
        self.schedule = schedule
        self.running: dict[str, Job] = {}

    def suggest(self, trial_id: str) -> Any:
        job = self.schedule.next_job()
        if job is None:
            return Searcher.FINISHED if self.schedule.exhausted else None
        self.running[trial_id] = job
        # The plain copies are for TensorBoard; Tune would take nested values apart.
        shown = {
            key: value
            for key, value in job.settings.items()
            if isinstance(value, str | int | float)
        }
        return {**shown, "name": job.name, "settings": json.dumps(job.settings)}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.schedule.job_ended(self.running.pop(trial_id), crashed=error)

    def get_state(self) -> dict[str, Any]:
        """Nothing: Tune's own restore drops finished trials after a kill, so it is not used."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass
