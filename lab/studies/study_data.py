"""A study's data, read and split once, before any trial."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from ase.data import atomic_numbers

from lab.config.recipe import Recipe, Source, Split
from lab.cost.labels import priced
from lab.data.adsorption import AQCAT25_GAS, with_adsorption_energies
from lab.data.catalogue import IS_LABELLED, ISOLATED_ATOM, with_kinds
from lab.data.dataset import Library
from lab.data.sources import ReadOptions
from lab.data.splits import split, without_held_out
from lab.files import digest
from lab.studies.replay_data import open_replay
from lab.training.start import TrainingData, highest_fidelity
from models.condition import UNNAMED_FIDELITY
from models.errors import InputError
from strategies.composition import Knobs, compose, without_clean_slabs
from strategies.formulas import elements_of
from strategies.replay import choose_replay

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyData:
    library: Library
    pool: pl.DataFrame  # what compositions draw from
    replay: pl.DataFrame
    sets: dict[str, pl.DataFrame]  # "val", and each test set
    elements: frozenset[int]
    isolated_atoms: dict[str, dict[int, float]]
    gas_references: dict[str, float]
    digest: str
    notes: list[str]

    def composed(self, recipe: Recipe) -> TrainingData:
        knobs = recipe.compose
        new = compose(
            self.pool,
            Knobs(**knobs.model_dump(exclude={"replay_size", "replay_rule"})),
            recipe.seed,
        )
        if knobs.replay_size and not recipe.data.replay:
            raise InputError("compose.replay_size needs data to replay. Set data.replay.")
        size = len(self.replay) if knobs.replay_size == "all" else knobs.replay_size
        replay = choose_replay(self.replay, self.pool, size, knobs.replay_rule, recipe.seed)
        return TrainingData(
            self.library, new, replay, self.elements, self.isolated_atoms, self.gas_references
        )


def frames_digest(frames: pl.DataFrame) -> str:
    contents = hashlib.sha256(frames["content"].to_numpy().tobytes())
    contents.update(frames["fidelity"].rank("dense").to_numpy().tobytes())
    return digest([contents.hexdigest(), frames["fidelity"].unique().sort().to_list()])


def prepare(recipe: Recipe, inits: Sequence[str | None], scratch: Path) -> StudyData:
    """`inits`: every starting model that the study's trials use."""
    settings, library = recipe.data, Library(scratch)

    def opened(sources: Sequence[Source]) -> pl.DataFrame:
        catalogues = [library.open(source.path, source.options) for source in sources]
        return pl.concat(catalogues).unique(["content", "fidelity"], maintain_order=True)

    held_out = {**settings.test, "val": settings.val}
    parts = {
        name: opened(given) for name, given in held_out.items() if not isinstance(given, Split)
    }
    parts["train"] = opened(settings.train)
    main_fidelity = highest_fidelity(parts["train"])
    if UNNAMED_FIDELITY not in parts["train"]["fidelity"]:
        parts = {
            name: frames.with_columns(pl.col("fidelity").replace(UNNAMED_FIDELITY, main_fidelity))
            for name, frames in parts.items()
        }
    parts["replay"] = open_replay(settings.replay, library, parts["train"], inits)

    everything, cost_note = priced(
        pl.concat(
            with_kinds(frames.filter(IS_LABELLED)).with_columns(part=pl.lit(name))
            for name, frames in parts.items()
        ),
        recipe.cost,
    )
    gas = AQCAT25_GAS if settings.gas_references == "aqcat25" else settings.gas_references or {}
    is_atom = pl.col("kind") == ISOLATED_ATOM
    usable = with_adsorption_energies(everything.filter(~is_atom), everything, gas)
    parts = {name: usable.filter(pl.col("part") == name).drop("part") for name in parts}
    if empty := [name for name, frames in parts.items() if frames.is_empty() and name != "replay"]:
        raise InputError(f"data: '{empty[0]}' has no labelled frame of more than one atom.")

    sets, notes = {}, []
    for source in ("train", "replay"):
        rules = {
            name: rule
            for name, rule in held_out.items()
            if isinstance(rule, Split) and rule.source == source
        }
        if rules and parts[source].is_empty():
            raise InputError(
                f"data: '{min(rules)}' is split from the replay data, but there is none. Set"
                " data.replay."
            )
        parts[source], drawn = split(parts[source], rules)
        for name, (frames, by) in drawn.items():
            sets[name] = without_clean_slabs(frames)
            notes.append(f"{name}: {_size(sets[name])}, held out of the {source} data by {by}.")
    sets = {name: sets[name] if name in sets else parts[name] for name in ("val", *settings.test)}
    pool = parts["train"]
    replay = without_held_out(without_clean_slabs(parts["replay"]), pool, pl.concat(sets.values()))
    notes.insert(0, f"Training pool: {_size(pool)}.")
    if settings.replay:
        notes.append(
            f"Replay pool: {_size(replay)}, after {len(parts['replay']) - len(replay)} were set"
            " aside as held out or clean slabs."
        )
    hours = ", ".join(f"{name} {frames['core_hours'].sum():.3g}" for name, frames in sets.items())
    notes += [cost_note, f"Evaluation labels are not in `cost`. In core-hours: {hours}."]
    for note in notes:
        log.info("%s", note)
    for name, frames in sets.items():
        if leaked := frames["geometry"].is_in(pool["geometry"].implode()).sum():
            notes.append(
                f"{leaked} of the {len(frames)} frames of {name} are in the training data too, so"
                " its errors will look too low."
            )
            log.warning("%s", notes[-1])

    isolated = _isolated_atoms(
        everything.filter(is_atom), settings.isolated_atoms, library, main_fidelity
    )
    elements = elements_of(
        pl.concat([frames["formula"] for frames in (pool, replay, *sets.values())])
    )
    contents = {
        name: frames_digest(frames)
        for name, frames in {"train": pool, "replay": replay, **sets}.items()
    }
    return StudyData(
        library,
        pool,
        replay,
        sets,
        elements,
        isolated,
        gas,
        digest([contents, isolated, gas]),
        notes,
    )


def _size(frames: pl.DataFrame) -> str:
    counts = {
        "frames": len(frames),
        "trajectories": frames["sid"].n_unique(),
        "slabs": frames["slab_id"].drop_nulls().n_unique(),
    }
    return ", ".join(
        f"{count} {name}" for name, count in counts.items() if count > 1 or name == "frames"
    )


def _isolated_atoms(
    among_frames: pl.DataFrame,
    given: dict[str, float] | str | None,
    library: Library,
    fidelity: str,
) -> dict[str, dict[int, float]]:
    """Those in the data count for their own fidelity; those in the config, for the main one."""
    rows = among_frames.select("fidelity", "formula", "energy").drop_nulls().rows()
    if isinstance(given, str):
        listed = library.open([given], ReadOptions()).filter(pl.col("n_atoms") == 1)
        given = dict(listed.select("formula", "energy").drop_nulls().rows())
    energies: dict[str, dict[int, float]] = {}
    for name, symbol, energy in [*rows, *((fidelity, *item) for item in (given or {}).items())]:
        energies.setdefault(name, {})[atomic_numbers[symbol]] = energy
    return energies
