"""A schedule in the form of Tune's search algorithms. Import it only inside a Ray session."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ray.tune.search import Searcher

from lab.cluster.capacity import Needs, Room
from models.errors import InputError

if TYPE_CHECKING:
    from lab.cluster.tune import Job, Schedule


class ScheduleSearcher(Searcher):
    def __init__(self, schedule: "Schedule", needs: Needs) -> None:
        super().__init__()
        self.schedule, self.room = schedule, Room(needs)
        self.running: dict[str, Job] = {}

    def suggest(self, trial_id: str) -> Any:
        job = self.schedule.next_job() if len(self.running) < self.room() else None
        if job is None:
            return Searcher.FINISHED if self.schedule.exhausted else None
        self.running[trial_id] = job
        return {"job": json.dumps(asdict(job))}  # Tune would take nested values apart

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if refusal := (result or {}).get("refusal"):
            raise InputError(refusal)
        self.schedule.job_ended(self.running.pop(trial_id), crashed=error)

    def get_state(self) -> dict[str, Any]:
        """Nothing: Tune's own restore drops finished trials after a kill, so it is not used."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass
