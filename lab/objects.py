"""Object stores. A URL stands for a path in this node's mirror, which writes go through.

LMDB, DFT codes and ASE's readers need real files. The mirror is a cache: the object store is the
truth, and a path's URL can be read from the path itself, on any node.
"""

import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from models.errors import InputError

PathLike = str | os.PathLike[str]
Item = TypeVar("Item")
MIRROR = "mlip-lab-objects"
SCHEMES = "s3", "gs"
PARTIAL = ".partial-"
AT_ONCE, BLOCK = 16, 1 << 22  # transfers, and bytes
SETTLED = 10.0  # seconds; times are coarse, so a younger object may change and keep its time
# Folders that only people read, by a file that stands beside them.
UNREAD = {"calculations": "lab-store.json", "tensorboard": "study.json"}


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def is_url(given: object) -> bool:
    return bool(re.match(r"[a-z][a-z0-9]+://", str(given), re.IGNORECASE))


def located(given: PathLike) -> Path:
    """Where what the user named is on this node, once it is fetched."""
    if not is_url(given):
        return Path(given).expanduser()
    scheme, _, rest = str(given).partition("://")
    if (
        scheme.lower() not in SCHEMES
        or not re.match(r"\w[\w.-]*(/|$)", rest)
        or ".." in rest.split("/")
    ):
        raise InputError(
            f"{given}: give a path, or a URL like s3://bucket/name or gs://bucket/name."
        )
    if (mirror := cache_home() / MIRROR).is_symlink():  # the path would no longer tell its URL
        raise InputError(
            f"{mirror} is a link. Remove it, and set XDG_CACHE_HOME to move the cache."
        )
    return mirror / scheme.lower() / rest


def is_mirrored(path: Path) -> bool:
    return MIRROR in path.parts


def shown(text: object) -> str:
    """With mirrored paths as their URLs."""
    return re.sub(rf"(?:{re.escape(str(cache_home()))}|/\S*)/{MIRROR}/(\w+)/", r"\1://", str(text))


def mirror_of(path: Path) -> Path:
    return Path(*path.parts[: path.parts.index(MIRROR) + 1])


@cache
def _bucket(scheme: str, name: str) -> Any:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(f"{scheme}://{name}")[0]


def remote(path: Path) -> tuple[Any, str]:
    """A mirrored path's file system, and its name there."""
    scheme, *parts = path.relative_to(mirror_of(path)).parts
    return _bucket(scheme, parts[0]), "/".join(parts)


def listing(path: Path) -> dict[Path, Any]:
    """The object at `path`, or all those under it."""
    from pyarrow.fs import FileSelector

    system, name = remote(path)
    if (own := system.get_file_info(name)).is_file:
        return {path: own}
    found = system.get_file_info(FileSelector(name, allow_not_found=True, recursive=True))
    names = {entry.path.removeprefix(f"{name}/"): entry for entry in found if entry.is_file}
    return {
        path / own: entry for own, entry in names.items() if not {"", ".."} & set(own.split("/"))
    }


def fetch(path: Path, once: bool = False) -> Path:
    """Makes a mirrored file, folder or glob what the object store has. Others are left alone.

    With `once`, what is here already stays as it is.
    """
    if not is_mirrored(path):
        return path
    top = next(p for p in (path, *path.parents) if not re.search(r"[*?[]", str(p)))
    # Processes of one node take turns, so that all but the first find the files there.
    turn = mirror_of(path) / ".turns" / str(zlib.crc32(bytes(path)) % 256)
    with FileLock(turn):
        if once and path.exists():
            return path
        here = [top] if top.is_file() else [p for p in top.rglob("*") if p.is_file()]
        there = listing(top)  # after `here`: a file is uploaded before it appears in the mirror
        unread = {
            file.with_name(name) for name in UNREAD for file in there if file.name == UNREAD[name]
        }
        pattern = str(path).replace("**/", "*")

        def is_wanted(file: Path) -> bool:
            folders = (file, *file.parents)[: len(file.parts) - len(top.parts)]
            if any(own.name.startswith(".") or own in unread for own in folders):
                return False
            return any(own == path or fnmatchcase(str(own), pattern) for own in (top, *folders))

        for file in filter(is_wanted, set(here) - set(there)):
            file.unlink(missing_ok=True)
            for folder in file.parents[: len(file.parts) - len(top.parts)]:
                if not any(folder.iterdir()):
                    folder.rmdir()
        in_parallel(lambda file: _download(file, there[file]), filter(is_wanted, there))
    return path


def _download(file: Path, entry: Any) -> None:
    status = file.stat() if file.is_file() else None
    if status and (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns):
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}")
    try:
        while not _copied(remote(file)[0], entry.path, partial):
            pass
        if time.time_ns() - entry.mtime_ns > SETTLED * 1e9:
            os.utime(partial, ns=(entry.mtime_ns, entry.mtime_ns))
        partial.replace(file)
    except FileNotFoundError:  # removed since it was listed
        file.unlink(missing_ok=True)
    finally:
        partial.unlink(missing_ok=True)


def _copied(system: Any, name: str, target: Path) -> bool:
    """False if the object changed meanwhile. PyArrow would cut the new one to the old length."""

    def is_same() -> bool:
        with system.open_input_file(name) as again:
            return bool(again.metadata() == before)

    with system.open_input_file(name) as source, target.open("wb") as own:
        before = source.metadata()
        try:
            shutil.copyfileobj(source, own, BLOCK)
        except OSError:
            if is_same():
                raise
            return False
    return is_same()


def publish(source: Path, path: Path) -> None:
    """Uploads a file or folder to where `path` is mirrored from. Records go last."""
    if not is_mirrored(path) or any(part.startswith(PARTIAL) for part in path.parent.parts):
        return

    def upload(file: Path) -> None:
        system, name = remote(path / file.relative_to(source))
        with file.open("rb") as own, system.open_output_stream(name, compression=None) as target:
            shutil.copyfileobj(own, target, BLOCK)

    files = [file for file in (source, *source.rglob("*")) if file.is_file()]
    for is_record in (False, True):
        in_parallel(upload, (file for file in files if (file.suffix == ".json") == is_record))


def withdraw(path: Path) -> None:
    """Deletes a mirrored file or folder from the object store."""
    if is_mirrored(path):
        system, name = remote(path)
        if (entry := system.get_file_info(name)).is_file:
            system.delete_file(name)
        elif entry.type.name == "Directory":
            system.delete_dir(name)


def in_parallel(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(function, items))
