"""Writes that a crash cannot leave half done, and the format versions of what is written."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from lab.locks import locked
from lab.objects import PARTIAL, fetch, is_mirrored, listing, located, publish, withdraw
from lab.objects import PathLike as PathLike
from models.errors import InputError

FORMAT = 1


def destination(given: PathLike) -> Path:
    """Where a command is to write what the user will want to keep."""
    path = located(given)
    if "/runtime_resources/working_dir_files/" in f"{path.resolve()}/":
        raise InputError(
            f"{given} is in the job's copy of its working folder, which Ray deletes. Give an"
            " absolute path that all nodes share, or an s3:// or gs:// URL."
        )
    return path


def remove(path: Path) -> None:
    withdraw(path)
    _remove_here(path)


def _remove_here(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at. It takes `path`'s place only if all went well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        for written in (*partial.rglob("*"), partial):
            _flush(written)
        if partial.is_dir():
            remove(path)
        publish(partial, path)
        partial.replace(path)
        _flush(path.parent)
    finally:
        _remove_here(partial)


@contextmanager
def sole_writer(folder: Path, marker: str, claims: Collection[str]) -> Iterator[None]:
    """Locks a folder in which the caller will write `marker` and what the globs `claims` match.

    Such files of anyone else's are not overwritten. If no marker is written, nothing is left.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder.")
    lock = folder / f".{marker}.lock"

    def claimed() -> set[Path]:
        return {path for pattern in claims for path in folder.glob(pattern)}

    is_ours = bool(listing(lock)) if is_mirrored(lock) else lock.exists()
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lock, wait=False))
        except Timeout:
            raise InputError(
                f"Another command is writing to {folder}. Wait for it to end."
            ) from None
        fetch(folder)
        others = claimed()
        try:
            if others and not is_ours and not (folder / marker).exists():
                raise InputError(
                    f"{folder} holds other files, such as {min(others).name}. Give a new or empty"
                    " folder."
                )
            publish(lock, lock)
            for stale in folder.glob(f"{PARTIAL}*"):
                remove(stale)
            yield
        finally:
            if not (folder / marker).exists():
                for path in (*(claimed() - others), lock):
                    remove(path)
                for path in created:
                    if not any(path.iterdir()):
                        path.rmdir()


def write_record(path: Path, record: dict[str, Any]) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps({"format": FORMAT, **record}, indent=1) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = record.pop("format")
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    if version != FORMAT:
        raise InputError(f"{path} has format {version}; this mlip-lab reads {FORMAT}. Upgrade it.")
    return record


def digest(value: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
