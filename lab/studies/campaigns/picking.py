"""A round's first two stages: propose candidates, and choose among them."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import polars as pl

from lab.data.catalogue import SCHEMA
from lab.data.dataset import Library
from lab.data.frame import Frame
from lab.data.sources import ReadOptions
from lab.evaluation.environments import known_to
from lab.evaluation.inference import knows
from lab.model_files.loading import load_model
from lab.oracles.keys import structure_key
from lab.studies.campaigns.candidates import (
    SOURCE,
    in_turns,
    rattled,
    sampled,
    sampler_id,
    seed_for,
)
from lab.studies.campaigns.labeller import Labeller
from lab.studies.campaigns.rounds import Arm
from lab.studies.campaigns.setting import Setting
from lab.studies.driver import Driver
from lab.studies.selecting import Chooser, unlabelled
from lab.studies.study_data import StudyData
from strategies.effort import efforts
from strategies.selection.registry import COMMITTEE, DEFAULT


class Picker:
    """For one arm's next round. `paths` are its models so far, if any."""

    def __init__(
        self, setting: Setting, arm: Arm, paths: Sequence[Path], data: StudyData | None
    ) -> None:
        self.setting, self.config, self.arm, self.data = setting, setting.config, arm, data
        self.number = len(arm.rounds) - 1
        self.notes, self.seed = arm.rounds[-1].notes, seed_for(self.config.seed, self.number)
        self.paths, self.is_baseline = paths, arm is not setting.arms[0]
        self.models = [load_model(path).to(setting.site.device) for path in paths]
        select, cheap = self.config.select, self.config.cheap
        self.counts = [select.per_round if paths else select.first_round or select.per_round]
        self.counts += [cheap.per_round] if cheap else []

    def picks(self) -> list[Frame]:
        meter = self.setting.site.meter(self.config.cost)
        with tempfile.TemporaryDirectory(prefix="mlip-lab-") as scratch:
            library = Library(Path(scratch))
            labelled, held = self._known(library)
            novel, candidates = self._propose(library, labelled)
            self.notes.core_hours["sampling"] = meter.lap()
            self.notes.n_candidates = len(novel) + len(candidates)
            wanted = len(candidates) if self.is_baseline else sum(self.counts)
            # Systems that the model cannot run yet come first, but leave room for the others.
            novel = self._ranked(novel, library, pl.concat([labelled, held]), None, len(novel))
            novel = novel[: -(-self.counts[0] // 2)] if candidates else novel
            ranked = self._ranked(
                candidates, library, pl.concat([labelled, held]), labelled, wanted
            )
        self.has_choice = bool(novel or ranked)
        picks = self._bought(novel + ranked)
        chosen = Counter(frame.info.get(SOURCE) for frame in picks)
        self.notes.yields = {s: chosen[s] / effort for s, effort in self.notes.efforts.items()}
        self.notes.core_hours["selection"] = meter.lap()
        return picks

    def _known(self, library: Library) -> tuple[pl.DataFrame, pl.DataFrame]:
        """What counts as labelled, and what is held out.

        Picks count even if they failed or are still running, or their like would be picked again.
        """
        labelled, held = [pl.DataFrame(schema=SCHEMA)], [pl.DataFrame(schema=SCHEMA)]
        if self.data:
            library.stores.update(self.data.library.stores)
            labelled.append(self.data.chosen(self.config).select(*SCHEMA))
            held += [frames.select(*SCHEMA) for frames in self.data.sets.values()]
        if own := [f for f in self.arm.picks if f.info["fidelity"] == self.setting.fidelity]:
            labelled.append(library.cached("picks", own).catalogue)
        return pl.concat(labelled), pl.concat(held)

    def _propose(self, library: Library, labelled: pl.DataFrame) -> tuple[list[Frame], list[Frame]]:
        """From the systems that the model has no ground for, and from the others."""
        config, systems = self.config, self.setting.plan.systems
        is_known = [bool(self.models) and knows(self.models[0], system.atoms) for system in systems]
        known = [system for system, own in zip(systems, is_known, strict=True) if own]
        new = [system for system, own in zip(systems, is_known, strict=True) if not own]
        plain = [sampler.unbiased() for sampler in config.samplers]
        driver = Driver(config.potential, config.at_once, self.setting.site)
        if new and config.samplers and not config.potential:
            novel = rattled(new, sum(self.counts), self.seed)
        else:
            novel = sampled(plain, new, driver, self.seed, {})
        if not known:
            return in_turns(novel, self.seed), []
        if not self.is_baseline:
            yields = [round.notes.yields for round in self.arm.rounds]
            self.notes.efforts = efforts(list(map(sampler_id, config.samplers)), yields)
        samplers = plain if self.is_baseline or labelled.is_empty() else config.samplers
        driver = replace(driver, potential=str(self.paths[0]), labelled=(library, labelled))
        return in_turns(novel, self.seed), sampled(
            samplers, known, driver, self.seed, self.notes.efforts
        )

    def _ranked(
        self,
        frames: list[Frame],
        library: Library,
        barred: pl.DataFrame,
        labelled: pl.DataFrame | None,
        count: int,
    ) -> list[Frame]:
        """Those that may be labelled: by the arm's selector, or in order without `labelled`."""
        taken = set(map(structure_key, (*self.arm.picks, *self.setting.yardstick.picks)))
        frames = [
            f for f in self.setting.exclusions.allowed(frames) if structure_key(f) not in taken
        ]
        if not frames:
            return []
        rows = unlabelled(library.cached(labelled is None, frames).catalogue, barred)
        if labelled is not None:
            method, aim = self.arm.method, self.config.select.target
            if method == COMMITTEE and len(self.models) < 2:  # a starting model is alone
                method = DEFAULT
            target = library.open(aim, ReadOptions(needs_labels=False)) if aim else rows.clear()
            target = known_to(self.models[0], target)
            # Rounded, so that the noise in measured times does not change the picks.
            exponent = round(2 * self.setting.tariff.law.exponent) / 2
            models = self.models if method == COMMITTEE else self.models[:1]
            chooser = Chooser(
                method,
                models,
                library,
                labelled,
                target if len(target) else None,
                self.seed,
                self.setting.site,
            )
            rows = chooser.choose(rows, count, rows["n_atoms"].cast(pl.Float64) ** exponent)
        return list(map(library.read, rows["frame_id"]))

    def _bought(self, ranked: list[Frame]) -> list[Frame]:
        """The best go to the oracle, and the next best to the cheap one."""
        picks: list[Frame] = []
        left = self.setting.left() / (len(self.setting.arms) if self.paths else 1)
        for labeller, count in zip(self.setting.labellers, self.counts, strict=True):
            waiting = ranked[len(picks) :]
            if self.is_baseline:
                own = _costing_as_much(
                    waiting, self.setting.arms[0].rounds[self.number].picks, labeller
                )
            else:
                own = waiting[:count]
                if labeller.is_priced:
                    totals = accumulate(map(labeller.estimate, own))
                    own = own[: sum(total <= left for total in totals)]
                    left -= sum(map(labeller.estimate, own))
            origin = {"arm": self.arm.name, "round": self.number}
            picks += [labeller.addressed(replace(f, info={**f.info, **origin})) for f in own]
            if not own:
                break
        return picks


def _costing_as_much(waiting: list[Frame], others: list[Frame], labeller: Labeller) -> list[Frame]:
    aim = sum(labeller.estimate(f) for f in others if f.info["fidelity"] == labeller.job.fidelity)
    misses = [
        abs(total - aim) for total in accumulate(map(labeller.estimate, waiting), initial=0.0)
    ]
    return waiting[: misses.index(min(misses))]
