"""Where a label is safe from the moment it is known: one small file, written whole or not at all.

Any process may add to a store's journal. Its sole writer folds the files into shards.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from lab.data.frame import Frame
from lab.files import atomic, remove
from lab.objects import fetch, in_parallel


class Journal:
    def __init__(self, store: Path) -> None:
        self.folder = store / "journal"

    def keys(self) -> list[str]:
        """In the order of writing."""
        stamped = []
        for file in fetch(self.folder).glob("[!.]*.msgpack"):
            with suppress(FileNotFoundError):  # just folded
                stamped.append((file.stat().st_mtime_ns, file.stem))
        return [key for _, key in sorted(stamped)]

    def commit(self, key: str, frames: Sequence[Frame]) -> None:
        with atomic(self._file(key)) as partial:
            partial.write_bytes(msgspec.msgpack.encode([frame.encode() for frame in frames]))

    def find(self, key: str) -> list[Frame]:
        """Whichever node committed them. Empty if none has."""
        fetch(self._file(key))
        return list(self.frames([key]))

    def frames(self, keys: Iterable[str]) -> Iterator[Frame]:
        """Of what `keys` has listed. None for a key that is absent."""
        for key in keys:
            with suppress(FileNotFoundError):
                yield from map(Frame.decode, msgspec.msgpack.decode(self._file(key).read_bytes()))

    def discard(self, keys: Iterable[str]) -> None:
        in_parallel(remove, map(self._file, keys))

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.msgpack"
