"""Δ-learning for replay: cheap labels, moved to the new data's fidelity.

The difference between two levels of theory is far smaller than either, so a few structures that
have both labels teach a model of it well.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from lab.data.catalogue import with_kinds
from lab.data.dataset import Library
from lab.data.frame import Array, Frame
from lab.studies.replay_data import with_predictions
from lab.training.training_data import TrainingData
from models.condition import Condition
from models.errors import InputError
from models.learned import LearnedPotential
from strategies.formulas import has_other_elements

STRUCTURE = ("geometry", "charge", "spin")
WHOLLY_LABELLED = pl.col("energy").is_not_null() & pl.col("fmax").is_not_null()


def pairs(data: TrainingData) -> pl.DataFrame:
    """The new frames whose structure is replayed too, with that frame's id as `twin`."""
    twins = data.replay.filter(WHOLLY_LABELLED).unique(STRUCTURE, keep="first", maintain_order=True)
    found = data.new.filter(WHOLLY_LABELLED, fidelity=data.highest_fidelity).join(
        twins.select(*STRUCTURE, twin="frame_id"),
        on=STRUCTURE,
        nulls_equal=True,
        maintain_order="left",
    )
    if found.is_empty() or data.replay["fidelity"].n_unique() > 1:
        raise InputError(
            "train.correction_steps needs replay data of one fidelity that also labels some of the "
            "training structures. Add such frames, or set it to 0."
        )
    return found


def differences(data: TrainingData, scratch: Path) -> TrainingData:
    """The paired structures, labelled with new less replayed."""

    def frames() -> Iterator[Frame]:
        for ids in pairs(data).select("frame_id", "twin").rows():
            new, old = map(data.library.read, ids)
            yield _summed(new, -(old.energy or 0.0), -old.results["forces"])

    library, catalogue = _stored(data, scratch, "differences", frames())
    return replace(
        data, library=library, new=catalogue, replay=catalogue.clear(), isolated_atoms={}
    )


def with_corrected_replay(
    data: TrainingData, model: LearnedPotential, scratch: Path
) -> TrainingData:
    """Frames with an element or state that the pairs lack stay as they are."""
    states = pl.DataFrame(
        [c.state for c in model.domain.seen],
        schema=data.replay.select("charge", "spin").schema,
        orient="row",
    )
    chosen = data.replay.filter(
        WHOLLY_LABELLED, ~has_other_elements(data.replay["formula"], model.domain.trained_elements)
    )
    chosen = chosen.join(
        states, on=states.columns, how="semi", nulls_equal=True, maintain_order="left"
    )

    def frames() -> Iterator[Frame]:
        for frame, energy, forces in with_predictions(
            model, None, map(data.library.read, chosen["frame_id"])
        ):
            usual = model.domain.complete(Condition(), frame.numbers.tolist())
            frame.info["is_spin_off"] = usual.is_spin_off
            yield _summed(frame, energy, forces)

    library, catalogue = _stored(data, scratch, "corrected", frames())
    others = data.replay.join(chosen, on="frame_id", how="anti", maintain_order="left")
    return replace(data, library=library, replay=pl.concat([catalogue, others]))


def _summed(frame: Frame, energy: float, forces: Array) -> Frame:
    return replace(
        frame,
        results={
            "energy": (frame.energy or 0.0) + energy,
            "forces": frame.results["forces"] + forces,
        },
    )


def _stored(
    data: TrainingData, scratch: Path, name: str, frames: Iterator[Frame]
) -> tuple[Library, pl.DataFrame]:
    library = Library(scratch)
    library.stores.update(data.library.stores)
    catalogue = with_kinds(library.cached(name, frames).catalogue)
    return library, catalogue.with_columns(fidelity=pl.lit(data.highest_fidelity), core_hours=0.0)
