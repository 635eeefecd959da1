"""The store: immutable LMDB shards, each with a Parquet catalogue, under a manifest.

Only the manifest ever changes, by atomic replacement, so readers need no lock and a failed import
leaves the store as it was. A shard is named by its content; a frame's id is its shard and row.
New labels wait in the journal until they are folded into a shard.
"""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb
import polars as pl

from lab.data.catalogue import SCHEMA, describe
from lab.data.frame import Frame
from lab.data.journal import Journal
from lab.files import atomic, read_record, remove, sole_writer, write_record
from lab.objects import fetch
from models.errors import InputError

MANIFEST = "lab-store.json"
ROW_BITS = 20
SHARD_FRAMES = 50_000
SHARD_BYTES = 1 << 27

# LMDB refuses to open one file twice in a process.
_environments: "WeakValueDictionary[tuple[int, int], Any]" = WeakValueDictionary()
_opening = threading.Lock()


def _key(row: int) -> bytes:
    return row.to_bytes(4)


def shard_name(frame_id: int) -> str:
    return f"{frame_id >> ROW_BITS:010x}"


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.shards = {shard["name"]: shard for shard in read_record(path / MANIFEST)["shards"]}
        self._open: dict[str, Any] = {}

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / MANIFEST).is_file()

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "shards": self.shards, "_open": {}}

    @cached_property
    def catalogue(self) -> pl.DataFrame:
        files = [fetch(self.path / f"{name}.parquet", once=True) for name in self.shards]
        if not files:
            return pl.DataFrame(schema=SCHEMA)
        try:
            return pl.read_parquet(files, glob=False, hive_partitioning=False)
        except (pl.exceptions.PolarsError, OSError) as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Import its sources again."
            ) from error

    def __iter__(self) -> Iterator[Frame]:
        """The frames in shards, then those still in the journal."""
        yield from map(self.read, self.catalogue["frame_id"])
        yield from self.unfolded()

    def unfolded(self) -> list[Frame]:
        """The labels of a command that is still running, or was killed."""
        journal = Journal(self.path)
        if not (keys := journal.keys()):
            return []
        known = set(self.catalogue["content"])
        return [f for f in journal.frames(keys) if describe(f, f.encode())["content"] not in known]

    def read(self, frame_id: int) -> Frame:
        return Frame.decode(self.record(frame_id))

    def record(self, frame_id: int) -> bytes:
        name = shard_name(frame_id)
        if name not in self._open:
            self._open[name] = self._open_shard(name)
        with self._open[name].begin() as transaction:
            return bytes(transaction.get(_key(frame_id & ((1 << ROW_BITS) - 1))))

    def _open_shard(self, name: str) -> Any:
        file = fetch(self.path / f"{name}.lmdb", once=True)
        status = file.stat() if file.exists() else None
        if status is None or status.st_size != self.shards[name]["bytes"]:  # or LMDB dies of SIGBUS
            raise InputError(f"{file} is missing or cut off. Copy the store again, or import anew.")
        with _opening:
            environment = _environments.get((status.st_dev, status.st_ino))
            if environment is None:
                environment = lmdb.open(
                    str(file), subdir=False, readonly=True, lock=False, readahead=False
                )
                _environments[status.st_dev, status.st_ino] = environment
        return environment


def writing(path: Path) -> AbstractContextManager[None]:
    """Only one command at a time changes a store."""
    return sole_writer(path, MANIFEST, ["[!.]*"])


def add_frames(path: Path, frames: Iterable[Frame]) -> int:
    """Adds the frames that the store lacks, all or none, and returns how many."""
    with writing(path):
        return _append(path, frames)


def fold_journal(path: Path) -> Store:
    """Moves the journal's frames into a shard, and starts a store where there is none.

    The caller must be `writing`.
    """
    if not Store.exists(path):
        write_record(path / MANIFEST, {"shards": []})
    journal = Journal(path)
    if keys := journal.keys():
        _append(path, journal.frames(keys))
        journal.discard(keys)
    return Store(path)


def _append(path: Path, frames: Iterable[Frame]) -> int:
    store = Store(path) if Store.exists(path) else None
    kept = list(store.shards.values()) if store else []
    known = set(store.catalogue["content"]) if store else set()
    try:
        added = [_write_shard(path, *content) for content in _in_shards(frames, known)]
        if added:
            write_record(path / MANIFEST, {"shards": kept + added})
    finally:
        listed = Store(path).shards if Store.exists(path) else {}
        for file in (*path.glob(f"{'?' * 10}.lmdb"), *path.glob(f"{'?' * 10}.parquet")):
            if file.stem not in listed:
                remove(file)
    return sum(shard["frames"] for shard in added)


def _in_shards(
    frames: Iterable[Frame], known: set[int]
) -> Iterator[tuple[list[bytes], list[dict[str, Any]]]]:
    records, rows, size = [], [], 0
    for frame in frames:
        record = frame.encode()
        row = describe(frame, record)
        if row["content"] in known:
            continue
        known.add(row["content"])
        records.append(record)
        rows.append(row)
        size += len(record)
        if len(records) == SHARD_FRAMES or size >= SHARD_BYTES:
            yield records, rows
            records, rows, size = [], [], 0
    if records:
        yield records, rows


def _write_shard(folder: Path, records: list[bytes], rows: list[dict[str, Any]]) -> dict[str, Any]:
    name = hashlib.sha256(repr([row["content"] for row in rows]).encode()).hexdigest()[:10]
    file = folder / f"{name}.lmdb"
    with (
        atomic(file) as partial,
        lmdb.open(
            str(partial), subdir=False, lock=False, map_size=1 << 32, mode=0o666
        ) as environment,
        environment.begin(write=True) as transaction,
    ):
        transaction.cursor().putmulti(((_key(i), r) for i, r in enumerate(records)), append=True)
    ids = (int(name, 16) << ROW_BITS) + pl.int_range(pl.len(), dtype=pl.Int64)
    with atomic(folder / f"{name}.parquet") as partial:
        pl.DataFrame(rows, schema=SCHEMA).with_columns(frame_id=ids).write_parquet(partial)
    return {"name": name, "frames": len(records), "bytes": file.stat().st_size}
