"""From what the user named (files, folders, globs) to checked frames."""

import glob
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ase.io.formats import UnknownFileTypeError, get_compression

from lab.data import readers
from lab.data.frame import Frame
from lab.data.geometry import check_geometry
from lab.data.labels import LabelKeys, settle_labels
from lab.data.metadata import Metadata
from lab.data.store import Store
from lab.data.trajectories import IdFiller
from lab.files import PathLike
from lab.objects import fetch, located
from models.errors import InputError

log = logging.getLogger(__name__)


class NoLabelsError(InputError):
    pass


@dataclass(frozen=True)
class Found:
    path: Path  # a file or a store
    named: bool  # by the user, and not just met in a folder


@dataclass(frozen=True)
class ReadOptions:
    keys: LabelKeys = field(default_factory=LabelKeys)
    fidelity: str | None = None
    needs_labels: bool = True


def find(sources: Iterable[PathLike], any_format: bool = False) -> list[Found]:
    """`any_format`: folders are also searched for files that cannot hold labels."""
    found: dict[Path, Found] = {}
    for source in sources:
        path = fetch(located(source))
        matches = (
            [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        )
        if not matches:
            raise InputError(f"{source}: no such file or folder. Check the path.")
        for match in matches:
            in_folder = match.is_dir() and not Store.exists(match)
            paths = list(_search(match, any_format)) if in_folder else [match]
            if not paths:
                raise InputError(
                    f"{match} holds no file of structures that the lab reads. Check the path."
                )
            for each in paths:
                found.setdefault(each.resolve(), Found(each, named=not in_folder))
    return list(found.values())


def _search(folder: Path, any_format: bool) -> Iterator[Path]:
    """Stores and studies are passed over."""
    formats = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir():
            if not any(path.glob(".*.json.lock")) and not Store.exists(path):
                yield from _search(path, any_format)
        elif path.suffix != ".json":
            try:
                formats[path] = readers.format_of(path)
            except UnknownFileTypeError:
                continue
    # Both of VASP's files hold the same run, and only vasprun.xml says which atoms were fixed.
    names = {get_compression(path.name)[0]: path for path in formats}
    if "vasprun.xml" in names and "OUTCAR" in names:
        del formats[names["OUTCAR"]]
    wanted = readers.LABELLED | readers.GEOMETRIES if any_format else readers.LABELLED
    yield from (path for path, name in formats.items() if name in wanted)


def read_frames(found: Iterable[Found], options: ReadOptions) -> Iterator[Frame]:
    """Files without labels are passed over in a folder, and refused where the user named them."""
    count, unlabelled = 0, None
    for item in found:
        try:
            for frame in (
                Store(item.path) if Store.exists(item.path) else _read_file(item.path, options)
            ):
                if options.fidelity:
                    frame.info["fidelity"] = options.fidelity
                count += 1
                yield frame
        except NoLabelsError as error:
            if item.named:
                raise
            log.warning("Passed over %s: it has no labels.", item.path)
            unlabelled = error
    if unlabelled and not count:
        raise unlabelled


def _read_file(path: Path, options: ReadOptions) -> Iterator[Frame]:
    keys = options.keys
    waiting: list[Frame] = []  # frames ahead of the first label, which may never come
    labels_seen: set[str] = set()
    keys_seen: set[str] = set()
    index = largest = 0
    try:
        format_name = readers.format_of(path)
        ids = IdFiller(Path(get_compression(path.name)[0]).stem, format_name in readers.ONE_RUN)
        for atoms in readers.read_atoms(path, format_name):
            frame = Frame.from_atoms(atoms)
            keys_seen.update(frame.info, frame.arrays, frame.results)
            check_geometry(frame.positions, frame.cell, frame.pbc)
            if options.needs_labels:
                settle_labels(frame, keys)
            given = Metadata.of(frame.info)
            given.condition(frame.numbers)
            ids.fill(frame, given)
            labels_seen.update({"energy", "free_energy", "forces"} & set(frame.results))
            waiting.append(frame)
            index, largest = index + 1, max(largest, len(atoms))
            if labels_seen or not options.needs_labels:
                yield from waiting
                waiting.clear()
    except InputError as error:
        raise InputError(f"{path}, frame {index}: {error}.") from error
    except Exception as error:  # ASE's readers raise all kinds on a damaged file
        raise InputError(
            f"{path}, frame {index}: cannot be read ({type(error).__name__}: {error}). "
            "It may be cut off, damaged or in a format that ASE does not know."
        ) from error
    if not index:
        raise NoLabelsError(f"{path} is empty: it has no frames, and so no labels.")
    if not options.needs_labels:
        return
    seen = f"Keys seen: {', '.join(sorted(keys_seen)) or 'none'}"
    for label, key in vars(keys).items():
        if key and key not in keys_seen:
            raise InputError(f"{path} has no key '{key}' for the {label}. {seen}.")
    if not labels_seen:
        raise NoLabelsError(
            f"{path} has no labels: no energy and no forces in {index} frames. {seen}. "
            "Name the keys with `lab import --energy-key K --forces-key K`."
        )
    if largest > 1 and ("forces" not in labels_seen or labels_seen == {"forces"}):
        missing = "energies" if "forces" in labels_seen else "forces"
        log.warning("%s has no %s. %s.", path, missing, seen)
