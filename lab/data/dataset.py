"""Stores and plain files, seen as one catalogue with one way to read a frame."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import polars as pl

from lab.data.catalogue import with_kinds
from lab.data.frame import Frame
from lab.data.labels import LabelKeys
from lab.data.sources import ReadOptions, find, read_frames
from lab.data.store import Store, add_frames, shard_name
from lab.files import PathLike, destination, digest, file_digest
from models.errors import InputError

log = logging.getLogger(__name__)
Data = PathLike | Sequence[PathLike]


def as_list(data: Data) -> Sequence[PathLike]:
    return data if isinstance(data, Sequence) and not isinstance(data, str) else [data]


class Library:
    """Every store that a command has opened. Files are first imported into `scratch`, once."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.stores: dict[str, Store] = {}  # by the name of each shard

    def open(self, sources: Iterable[PathLike], options: ReadOptions) -> pl.DataFrame:
        """The sources' catalogue."""
        found = find(sources, any_format=not options.needs_labels)
        in_place = [f for f in found if Store.exists(f.path)]
        stores = [self._listed(Store(f.path)) for f in in_place]
        for unfolded in [store.unfolded() for store in stores]:
            if unfolded:
                stores.append(self.cached([str(frame.encode()) for frame in unfolded], unfolded))
        if files := [f for f in found if f not in in_place]:
            reading = replace(options, fidelity=None)
            key = [[(f.path.name, file_digest(f.path)) for f in files], asdict(reading)]
            stores.append(self.cached(key, read_frames(files, reading)))
        if in_place and options.keys != LabelKeys():
            raise InputError(
                f"{in_place[0].path} is a store, whose labels were chosen on import. Drop the keys."
            )
        catalogue = pl.concat([store.catalogue for store in stores])
        if catalogue.is_empty():
            raise InputError(f"{found[0].path} holds no frames yet.")
        if options.fidelity:
            catalogue = catalogue.with_columns(fidelity=pl.lit(options.fidelity))
        return (
            catalogue.unique("content", keep="first", maintain_order=True)
            if len(stores) > 1
            else catalogue
        )

    def cached(self, key: object, frames: Iterable[Frame]) -> Store:
        """A store of the frames, which are consumed only if `key` is new."""
        path = self.scratch / f"{digest(key)}.lab"
        if not Store.exists(path):
            add_frames(path, frames)
        return self._listed(Store(path))

    def _listed(self, store: Store) -> Store:
        self.stores.update(dict.fromkeys(store.shards, store))
        return store

    def read(self, frame_id: int) -> Frame:
        return self.stores[shard_name(frame_id)].read(frame_id)

    def excerpt(self, frame_ids: Iterable[int]) -> "Excerpt":
        return Excerpt({own: self.stores[shard_name(own)].record(own) for own in frame_ids})


@dataclass(frozen=True)
class Excerpt:
    """Some of a library's frames, which can be sent to a node that cannot see its files."""

    records: dict[int, bytes]

    def read(self, frame_id: int) -> Frame:
        return Frame.decode(self.records[frame_id])


@contextmanager
def opened(
    data: Data, options: ReadOptions | None = None
) -> Iterator[tuple[Library, pl.DataFrame]]:
    """For commands that leave nothing behind."""
    with tempfile.TemporaryDirectory(prefix="mlip-lab-") as scratch:
        library = Library(Path(scratch))
        yield library, with_kinds(library.open(as_list(data), options or ReadOptions()))


def import_data(
    sources: Data,
    to: PathLike,
    *,
    fidelity: str | None = None,
    energy_key: str | None = None,
    forces_key: str | None = None,
    stress_key: str | None = None,
) -> Path:
    """Reads labelled files, folders or globs into a store, and returns its path.

    Frames that the store already holds are not added again. On any error it stays as it was.
    """
    options = ReadOptions(LabelKeys(energy_key, forces_key, stress_key), fidelity)
    store = destination(to)
    added = add_frames(store, read_frames(find(as_list(sources)), options))
    log.info("Added %d frames to %s, which now holds %d.", added, to, len(Store(store).catalogue))
    return store
