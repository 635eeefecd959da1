"""Runs an oracle in a process of its own, so that a hang or a crash costs one calculation.

The process lasts from one calculation to the next. It has its own process group, which ends as a
whole at the time limit, or when the parent dies.
"""

import contextlib
import fcntl
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import uuid
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from ase import Atoms

from lab.oracles.oracle import CRASHED, ERROR, TIME_LIMIT, Calculation, Label, Oracle

PACKAGES = str(Path(__file__).parents[2])
OUTPUT = "output.txt"  # all that a calculation printed
START_LIMIT = 120.0  # seconds, at least, to import a code and load its data
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
# glibc's returning of large blocks to the system costs NumPy-heavy codes a tenth of their time.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 30)}


class Setting(NamedTuple):
    """What the oracle's process needs to know of the user's."""

    oracle: bytes  # pickled
    folder: str
    import_path: tuple[str, ...]
    command: str  # new each time, as the user may have changed the files behind the oracle

    @classmethod
    def here(cls, oracle: Oracle) -> "Setting":
        fresh = type(oracle).model_construct(
            **{k: getattr(oracle, k) for k in type(oracle).model_fields}
        )
        paths = (os.path.abspath(path) for path in (".", *sys.path))  # noqa: PTH100
        return cls(pickle.dumps(fresh), str(Path.cwd()), tuple(paths), uuid.uuid4().hex)

    def folder_here(self) -> str:
        """Another node may lack the user's folder. Ray then starts in its copy of a job's."""
        return self.folder if Path(self.folder).is_dir() else str(Path.cwd())


class OracleProcess:
    def __init__(self, oracle: Oracle, setting: Setting) -> None:
        self.oracle, self.setting = oracle, setting
        self._process: subprocess.Popen[bytes] | None = None

    def __del__(self) -> None:
        self.stop()

    def calculate(self, atoms: Atoms, folder: Path, continues: bool) -> list[Label]:
        """`continues`: the structure is a step on from the last one."""
        if self._process is None or self._process.poll() is not None:
            self._launch()
        began = None
        try:
            self._pipe.send((atoms, folder, continues))
            if (
                self._pipe.poll(max(START_LIMIT, self.oracle.time_limit))
                and self._pipe.recv() is None
            ):
                began = time.monotonic()
                if self._pipe.poll(self.oracle.time_limit):
                    labels: list[Label] = self._pipe.recv()
                    return labels
            failure, detail = TIME_LIMIT, f"no answer in {self.oracle.time_limit:g} s"
        except (EOFError, OSError):
            failure, detail = CRASHED, ""
        seconds = time.monotonic() - began if began else 0.0
        status = self.stop()
        detail = detail or f"its process ended with status {status}"
        return [Label(failure=failure, detail=detail, core_seconds=seconds * self.oracle.cores)]

    def stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        # An MPI launcher needs the first signal, to end ranks that are outside the group.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, ending)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
        assert process.stdin is not None
        process.stdin.close()
        self._pipe.close()
        return process.returncode

    def _launch(self) -> None:
        self.stop()
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={
                    **KEEP_MEMORY,
                    **os.environ,
                    "PYTHONUNBUFFERED": "1",  # so that a crash loses no output
                    **dict.fromkeys(THREAD_VARIABLES, str(self.oracle.threads)),
                    "PYTHONPATH": os.pathsep.join(
                        filter(None, [PACKAGES, os.environ.get("PYTHONPATH")])
                    ),
                },
            )
        self._pipe.send(self.setting)


def _serve(pipe: Connection) -> None:
    # When the parent's end of standard input closes, the kernel ends this whole group with SIGIO,
    # even while compiled code holds the interpreter.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.set_inheritable(pipe.fileno(), False)
    setting: Setting = pipe.recv()
    # Last, so that a user's `models` does not replace ours.
    sys.path.extend([*setting.import_path, home := setting.folder_here()])
    oracle: Oracle = pickle.loads(setting.oracle)
    calculation: Calculation | None = None
    while True:
        atoms, folder, continues = pipe.recv()
        with (folder / OUTPUT).open("ab") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        began = None
        try:
            if calculation is None or not continues:
                calculation = None  # frees its memory first
                os.chdir(home)
                calculation = oracle.start(atoms)
            os.chdir(folder)
            began = _clock(oracle)
            pipe.send(None)
            labels = calculation(atoms, folder)
        except Exception as error:
            traceback.print_exc()
            labels = [Label(failure=ERROR, detail=f"{type(error).__name__}: {error}")]
        if began is None:
            began = _clock(oracle)
            pipe.send(None)
        if oracle.clock != "none":
            share = (_clock(oracle) - began) / len(labels)
            labels = [
                replace(x, core_seconds=share) if x.core_seconds is None else x for x in labels
            ]
        if labels[-1].failure:
            calculation = None
        pipe.send(labels)


def _clock(oracle: Oracle) -> float:
    """Core-seconds."""
    if oracle.clock == "cpu" and oracle.cores == 1:
        return time.process_time()
    return time.monotonic() * oracle.cores


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError):
        _serve(Connection(int(sys.argv[1])))
