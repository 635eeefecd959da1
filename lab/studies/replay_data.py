"""Replay data: its fidelity's name and, for self-replay, its labels."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import polars as pl

from lab.config.recipe import PRETRAIN, ReplaySource
from lab.data.catalogue import SCHEMA
from lab.data.dataset import Library
from lab.data.frame import Array, Frame
from lab.evaluation.inference import predict
from lab.model_files.loading import load_model, locate_model, model_digest
from models.condition import UNNAMED_FIDELITY
from models.errors import InputError
from models.learned import LearnedPotential
from strategies.formulas import has_other_elements

REPLAY_FIDELITY = "replay"
CONDITION_KEYS = ("fidelity", "is_low_fi", "is_spin_off", "adsorption_energy")


def open_replay(
    sources: Sequence[ReplaySource],
    library: Library,
    new_fidelities: Collection[str | None],
    inits: Sequence[str | None],
) -> pl.DataFrame:
    """Unnamed replay frames never share the new data's fidelity, as their labels may not agree."""
    if not sources:
        return pl.DataFrame(schema=SCHEMA)
    given = sorted({init for init in inits if init not in (None, PRETRAIN) and init})
    base = load_model(given[0]) if len(given) == 1 else None
    own_name = base.domain.default_fidelity if base else UNNAMED_FIDELITY
    if own_name == UNNAMED_FIDELITY or own_name in new_fidelities:
        own_name = REPLAY_FIDELITY

    catalogues = []
    for source in sources:
        if source.labels == "given":
            catalogues.append(library.open(source.path, source.options))
            continue
        if base is None:
            raise InputError(
                "data.replay has `labels: init`, which needs one starting model. Set init."
            )
        structures = library.open(source.path, replace(source.options, needs_labels=False))
        structures = structures.filter(
            ~has_other_elements(structures["formula"], base.domain.trained_elements)
        )
        if structures.is_empty():
            raise InputError(
                "data.replay holds no structure whose elements init knows, so it can label none."
            )
        teacher = source.fidelity if source.fidelity in base.domain.fidelities else None
        key = structures["content"].to_list(), model_digest(locate_model(given[0])), teacher
        labelled = library.cached(
            key, _labelled_by(base, teacher, map(library.read, structures["frame_id"]))
        ).catalogue
        catalogues.append(labelled.with_columns(fidelity=pl.lit(source.fidelity or own_name)))
    replay = pl.concat(catalogues).with_columns(
        pl.col("fidelity").replace(UNNAMED_FIDELITY, own_name)
    )
    return replay.unique(["content", "fidelity"], maintain_order=True)


def _without_condition(frame: Frame) -> Frame:
    """For a frame that is about to get labels of another fidelity."""
    return replace(
        frame, info={key: value for key, value in frame.info.items() if key not in CONDITION_KEYS}
    )


def with_predictions(
    model: LearnedPotential, fidelity: str | None, frames: Iterable[Frame]
) -> Iterator[tuple[Frame, float, Array]]:
    """Each frame, less what it said of its old labels, with the model's energy and forces."""
    remaining = map(_without_condition, frames)
    while chunk := list(islice(remaining, 1000)):
        energies, forces = predict(model, [frame.to_atoms() for frame in chunk], fidelity=fidelity)
        yield from zip(chunk, energies.tolist(), forces, strict=True)


def _labelled_by(
    model: LearnedPotential, fidelity: str | None, frames: Iterable[Frame]
) -> Iterator[Frame]:
    """The model's labels replace any others, and cost nothing."""
    for frame, energy, forces in with_predictions(model, fidelity, frames):
        frame.info["core_seconds"] = 0.0
        yield replace(frame, results={"energy": energy, "forces": forces})
