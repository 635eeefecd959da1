"""A study's data, read and split once, before any trial."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import polars as pl
from ase.data import atomic_numbers

from lab.config.cost import CostSettings
from lab.config.recipe import DataSettings, Recipe, Source, Split
from lab.cost.labels import priced, with_rejections_shared
from lab.data.adsorption import AQCAT25_GAS, gas_references, with_adsorption_energies
from lab.data.catalogue import IS_LABELLED, IS_REJECTED, ISOLATED_ATOM, SCHEMA, with_kinds
from lab.data.dataset import Library
from lab.data.sources import ReadOptions
from lab.data.summary import problems
from lab.files import digest
from lab.studies.held_out import divide, leaks
from lab.studies.replay_data import open_replay
from lab.training.training_data import TrainingData
from models.condition import UNNAMED_FIDELITY
from models.errors import InputError
from strategies.composition import Knobs, compose
from strategies.formulas import elements_of
from strategies.replay import choose_replay


@dataclass(frozen=True)
class StudyData:
    library: Library
    pool: pl.DataFrame  # what compositions draw from
    bought: pl.DataFrame  # a campaign's labels, which are all trained on
    replay: pl.DataFrame
    sets: dict[str, pl.DataFrame]  # "val", and each test set
    elements: frozenset[int]
    fidelities: list[str]  # highest first
    isolated_atoms: dict[str, dict[int, float]]
    gas_references: dict[str, float]
    digest: str
    notes: list[str]  # on the split and the bill
    leaks: list[str]

    def described_sets(self) -> dict[str, dict[str, object]]:
        return {
            name: {"frames": len(frames), "digest": _scoring_digest(frames)}
            for name, frames in self.sets.items()
        }

    def with_bought(self, labels: pl.DataFrame, prices: CostSettings) -> "StudyData":
        """`labels` is a catalogue, rejected frames and all."""
        bought, _ = with_rejections_shared(priced(labels, prices)[0].with_columns(part=pl.lit("")))
        bought = with_kinds(bought).drop("part")
        return replace(
            self,
            bought=bought,
            elements=self.elements | elements_of(bought["formula"]),
            fidelities=list(dict.fromkeys([*self.fidelities, *bought["fidelity"]])),
            digest=digest([self.digest, bought["label_key"].to_list()]),
        )

    def chosen(self, recipe: Recipe) -> pl.DataFrame:
        """From the pool."""
        if self.pool.is_empty():
            return self.pool
        knobs = recipe.compose.model_dump(include={field.name for field in fields(Knobs)})
        return compose(self.pool, Knobs(**knobs), recipe.seed)

    def composed(self, recipe: Recipe) -> TrainingData:
        knobs, new = recipe.compose, pl.concat([self.chosen(recipe), self.bought])
        if knobs.replay_size and not recipe.data.replay:
            raise InputError("compose.replay_size needs data to replay. Set data.replay.")
        size = len(self.replay) if knobs.replay_size == "all" else knobs.replay_size
        replay = choose_replay(
            self.replay, pl.concat([self.pool, self.bought]), size, knobs.replay_rule, recipe.seed
        )
        highest = next(name for name in self.fidelities if name in new["fidelity"])
        return TrainingData(
            self.library,
            new,
            replay,
            self.elements,
            highest,
            self.isolated_atoms,
            self.gas_references,
        )


def _scoring_digest(frames: pl.DataFrame) -> str:
    """Equal for two campaigns' yardsticks, whose labels differ in timing and order."""
    labels = pl.col("energy", "adsorption_energy", "force_rms").round(2)
    return digest(frames.select("geometry", "fidelity", labels).sort(pl.all()).rows())


def frames_digest(frames: pl.DataFrame) -> str:
    """Of the records, and of what was worked out for them from other frames."""
    contents, names = hashlib.sha256(), frames["fidelity"] + " " + frames["kind"]
    for column in (
        frames["content"],
        frames["adsorption_energy"].fill_null(0),
        names.rank("dense"),
    ):
        contents.update(column.to_numpy().tobytes())
    return digest([contents.hexdigest(), names.unique().sort().to_list()])


def prepare(
    recipe: Recipe, inits: Sequence[str | None], scratch: Path, oracle: str | None = None
) -> StudyData:
    """`inits`: every starting model that the study's trials use.

    `oracle` is the fidelity that a campaign buys. It is the highest, and may be the only data.
    """
    settings, library = recipe.data, Library(scratch)
    everything, cost_note = priced(_read(settings, library, inits, oracle), recipe.cost)
    everything, rejection_notes = with_rejections_shared(everything)
    everything = with_kinds(everything)
    gas = _gas_references(settings.gas_references, library)
    is_atom = pl.col("kind") == ISOLATED_ATOM
    usable = with_adsorption_energies(everything.filter(~is_atom), everything, gas)

    rules = {name: rule for name, rule in settings.held_out.items() if isinstance(rule, Split)}
    names = "train", "replay", *(name for name in settings.held_out if name not in rules)
    parts = {name: usable.filter(part=name).drop("part") for name in names}
    optional = ("replay",) if settings.train else ("replay", "train")
    if empty := [name for name, own in parts.items() if own.is_empty() and name not in optional]:
        raise InputError(f"data: '{empty[0]}' has no labelled frame of more than one atom.")
    pool, replay, sets, notes = division = divide(parts, rules)

    notes += [
        f"In the training pool, {problem}." for problem in (problems(pool) if len(pool) else ())
    ]
    fidelities = list(
        dict.fromkeys(filter(None, [oracle, *_highest_first(pool), *_highest_first(replay)]))
    )
    if len(fidelities) > 1:
        notes.append(f"Fidelities: {', '.join(fidelities)}. Models predict the first by default.")
    hours = ", ".join(f"{name} {frames['core_hours'].sum():.3g}" for name, frames in sets.items())
    notes += [
        cost_note,
        *rejection_notes,
        f"Evaluation labels are not in `cost`. In core-hours: {hours}.",
    ]

    used = {"train": pool, "replay": replay, **sets}
    elements = elements_of(pl.concat(frames["formula"] for frames in used.values()))
    isolated = _isolated_atoms(
        everything.filter(is_atom), settings.isolated_atoms, library, fidelities[0]
    )
    key = digest(
        [{name: frames_digest(frames) for name, frames in used.items()}, fidelities, isolated, gas]
    )
    return StudyData(
        library,
        pool,
        pool.clear(),
        replay,
        sets,
        elements,
        fidelities,
        isolated,
        gas,
        key,
        notes,
        leaks(division),
    )


def _read(
    settings: DataSettings, library: Library, inits: Sequence[str | None], oracle: str | None
) -> pl.DataFrame:
    """Every frame that was paid for, with the name of its `part` of the config."""

    def opened(sources: Sequence[Source]) -> pl.DataFrame:
        catalogues = [library.open(source.path, source.options) for source in sources]
        return pl.concat([pl.DataFrame(schema=SCHEMA), *catalogues]).unique(
            ["content", "fidelity"], maintain_order=True
        )

    train = opened(settings.train)
    parts = {
        "train": train,
        "replay": open_replay(settings.replay, library, {*train["fidelity"], oracle}, inits),
    }
    # Evaluation data that names no fidelity is taken to be like the training data.
    unnamed = (
        UNNAMED_FIDELITY
        if UNNAMED_FIDELITY in train["fidelity"]
        else oracle or _highest_first(train)[0]
    )
    for name, given in settings.held_out.items():
        if not isinstance(given, Split):
            parts[name] = opened(given).with_columns(
                pl.col("fidelity").replace(UNNAMED_FIDELITY, unnamed)
            )
    everything = pl.concat(frames.with_columns(part=pl.lit(name)) for name, frames in parts.items())
    return everything.filter(IS_LABELLED | IS_REJECTED)


def _highest_first(frames: pl.DataFrame) -> list[str]:
    """`high` first and `low` last; the rest by measured cost if all have one, else as listed."""
    costs = frames.group_by("fidelity", maintain_order=True).agg(pl.col("core_seconds").mean())
    if not costs["core_seconds"].null_count():
        costs = costs.sort("core_seconds", descending=True, maintain_order=True)
    return sorted(costs["fidelity"], key=lambda name: (name != "high", name == "low"))


def _gas_references(given: dict[str, float] | str | None, library: Library) -> dict[str, float]:
    if given == "aqcat25":
        return AQCAT25_GAS
    if not isinstance(given, str):
        return given or {}
    molecules = library.open([given], ReadOptions())
    if molecules["fidelity"].n_unique() > 1 or not (energies := gas_references(molecules)):
        raise InputError(
            f"data.gas_references: {given} must hold H2, H2O, CO or N2, at one fidelity."
        )
    return energies


def _isolated_atoms(
    in_data: pl.DataFrame, given: dict[str, float] | str | None, library: Library, fidelity: str
) -> dict[str, dict[int, float]]:
    """Those in the data count for their own fidelity; those in the config, for the highest."""

    def ground_states(atoms: pl.DataFrame) -> pl.DataFrame:
        neutral = atoms.filter(n_atoms=1, charge=0).drop_nulls("energy")
        return neutral.group_by("fidelity", "formula").agg(pl.col("energy").min()).sort(pl.all())

    if isinstance(given, str):
        listed = library.open([given], ReadOptions(fidelity=fidelity))
        given = dict(ground_states(listed).drop("fidelity").rows())
    energies: dict[str, dict[int, float]] = {}
    for name, symbol, energy in [
        *ground_states(in_data).rows(),
        *((fidelity, *item) for item in (given or {}).items()),
    ]:
        energies.setdefault(name, {})[atomic_numbers[symbol]] = energy
    return energies
