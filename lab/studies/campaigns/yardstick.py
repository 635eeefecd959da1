"""The data that a campaign starts with: the user's, and a validation set that never changes."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from lab.config.campaign import Campaign
from lab.config.recipe import Source
from lab.data.catalogue import IS_LABELLED
from lab.data.dataset import Library
from lab.data.frame import Frame
from lab.data.unlabelled import without_labels
from lab.studies.campaigns.candidates import in_turns, rattled, sampled, seed_for, shaken
from lab.studies.campaigns.labeller import key_of
from lab.studies.campaigns.setting import Setting
from lab.studies.driver import Driver
from lab.studies.proposing import build_systems
from models.condition import UNNAMED_FIDELITY
from models.errors import InputError

log = logging.getLogger(__name__)
SEED = seed_for("yardstick")  # the same for every seed, so that campaigns can be compared
BUDGET_SHARE = 0.25
SAME_ENERGY, SAME_FORCE = 1e-3, 0.01  # eV per atom and eV/Å, within which two labels are one
PROBE = "repeats_label_of"  # in the info of a given frame that is labelled again


def with_yardstick(setting: Setting, library: Library) -> Campaign | None:
    """The config, with its `data` complete. None while the labels for that are awaited."""
    config, record, examiner = setting.config, setting.yardstick, setting.examiner
    probes = _probes(config, library)
    if not record.has_picked:
        for source in config.data.held_out_files:  # a file that cannot be read must cost nothing
            library.open(source.path, source.options)
        meter = setting.site.meter(config.cost)
        frames = [*map(without_labels, probes.values()), *_proposed(setting)]
        for frame, place in zip(frames, probes, strict=False):
            frame.info[PROBE] = place
        record.notes.core_hours["sampling"] = meter.lap()
        record.pick(list(map(examiner.addressed, frames)))
    if record.notes.labels is None:
        share = BUDGET_SHARE * (config.stop.core_hours or np.inf)
        quorum = config.select.quorum if examiner.job.queue and not probes else 1.0
        if not examiner.obtain(record.picks, quorum, lambda: share - sum(examiner.bill.values())):
            return None
    labels = [examiner.labels.get(key) for key in record.notes.labels or map(key_of, record.picks)]
    sound = [label for label in labels if label and label.results]
    data = config.data
    if data.val is None:
        if not (val := [label for label in sound if PROBE not in label.info]):
            raise InputError(
                "The yardstick got no label. Raise stop.core_hours, see why in"
                f" `lab info {examiner.job.store}`, or set data.val."
            )
        path = library.cached(list(map(key_of, val)), val).path
        data = data.model_copy(update={"val": [Source(path=[str(path)])]})
    record.notes.labels = list(map(key_of, sound))
    record.save()
    again = {label.info[PROBE]: label for label in sound if PROBE in label.info}
    sources = list(data.train)
    for place, probe in probes.items():
        if place in again and _agree(probe, again[place]):
            sources[place] = sources[place].model_copy(update={"fidelity": setting.fidelity})
        else:
            log.warning(
                "%s names no fidelity, and the oracle does not repeat its labels. It is learned as"
                " a fidelity of its own.",
                " ".join(sources[place].path),
            )
    return config.model_copy(update={"data": data.model_copy(update={"train": sources})})


def _proposed(setting: Setting) -> list[Frame]:
    config, own = setting.config, setting.config.yardstick
    if config.data.val is not None:
        return []
    systems = build_systems(own.systems, seed=0) if own.systems else setting.plan.systems
    samplers = config.samplers if own.samplers is None else own.samplers
    samplers = [sampler.unbiased() for sampler in samplers]
    # From the very same starts, a relaxation would be one trajectory with those that train.
    systems = [shaken(system, SEED) for system in systems] if samplers else systems
    potential = own.potential or setting.plan.stand_in
    if potential or not any(sampler.needs_potential for sampler in samplers):
        driver = Driver(potential, config.at_once, setting.site)
        frames = [
            f for f in sampled(samplers, systems, driver, SEED, {}) if "stopped_by" not in f.info
        ]
    else:
        log.warning(
            "Nothing cheap can run the samplers, so the yardstick is of rattled starts. For one of"
            " the target conditions, set `potential` or data.val."
        )
        frames = rattled(systems, own.frames, SEED)
    return in_turns(setting.exclusions.allowed(frames), SEED)[: own.frames]


def _probes(config: Campaign, library: Library) -> dict[int, Frame]:
    """Of each source that names no fidelity, the smallest frame with the largest forces."""
    probes = {}
    for place, source in enumerate(config.data.train):
        frames = library.open(source.path, source.options).filter(IS_LABELLED)
        if set(frames["fidelity"]) == {UNNAMED_FIDELITY}:
            size = pl.col("n_atoms")
            ranked = frames.sort(size == 1, size, -pl.col("fmax").clip(0, 5), nulls_last=True)
            frame = library.read(ranked["frame_id"][0])
            probes[place] = replace(frame, info=dict(frame.info))
    return probes


def _agree(given: Frame, again: Frame) -> bool:
    misses = []
    if given.energy is not None and again.energy is not None:
        misses.append(abs(given.energy - again.energy) / len(given.numbers) / SAME_ENERGY)
    if given.forces is not None and again.forces is not None:
        misses.append(np.abs(given.forces - again.forces)[given.free].max(initial=0) / SAME_FORCE)
    return bool(max(misses, default=np.inf) <= 1)
