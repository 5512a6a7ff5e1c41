"""Commands as real processes, with faults put into them.

They are forked from a server that has done all the imports, so none pays for starting up.
"""

import ctypes
import importlib
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from probing.pipeline import FolderContents, find_runs
from probing.reporting.summary import summarize

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.faults.preload"])
_LONGEST_WAIT = 120


class Running:
    """A command in a new process. Each of `faults` is called there before the command."""

    def __init__(self, command, *arguments, folder=".", faults=()):
        self.folder, self.lines = Path(folder).resolve(), []
        self.folder.mkdir(exist_ok=True)
        self._said = threading.Condition()
        reading, writing = _CONTEXT.Pipe(duplex=False)
        parameters = (command, arguments, self.folder, dict(os.environ), writing, faults)
        self._process = _CONTEXT.Process(target=_main, args=parameters, daemon=True)
        self._process.start()
        writing.close()
        self._listener = threading.Thread(target=self._listen, args=(reading,), daemon=True)
        self._listener.start()

    def _listen(self, pipe):
        with pipe, os.fdopen(pipe.fileno(), closefd=False, errors="replace") as stream:
            for line in stream:
                with self._said:
                    self.lines.append((time.monotonic(), line))
                    self._said.notify_all()

    @property
    def output(self):
        return "".join(line for _, line in self.lines)

    def time_of(self, words):
        return next(when for when, line in self.lines if words in line)

    def wait_for(self, words, times=1):
        with self._said:
            was_said = self._said.wait_for(lambda: self.output.count(words) >= times, _LONGEST_WAIT)
        assert was_said, self.output
        return self

    @property
    def is_alive(self):
        return self._process.is_alive()

    @property
    def workers(self):
        children = psutil.Process(self._process.pid).children()
        return [child for child in children if "LokyProcess" in " ".join(child.cmdline())]

    def send(self, number):
        if self.is_alive:
            os.kill(self._process.pid, number)
        return self

    @property
    def code(self):
        self._process.join(_LONGEST_WAIT)
        hangs = self._process.is_alive()
        self._process.kill()
        self._listener.join(_LONGEST_WAIT)
        assert not hangs, self.output
        # Python itself reports a signal that lands in a finaliser.
        assert self.output.count("Traceback") <= self.output.count("Exception ignored"), self.output
        return self._process.exitcode

    def succeeded(self):
        assert self.code == 0, self.output
        return self


def _main(command, arguments, folder, environment, pipe, faults):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment, PROBING_CACHE="cache", PROBING_CORPORA="corpora")
    sys.stdout = sys.stderr = os.fdopen(pipe.fileno(), "w", buffering=1, closefd=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for fault in faults:
        fault()
    sys.argv = [command, *arguments]
    importlib.import_module(f"probing.{command}").main()


def result_times(folders="**"):
    """Return when each result was written. A run that is computed again adds a new time."""
    return {path.stat().st_mtime_ns for path in Path("outputs").glob(f"{folders}/result.json")}


def scores(folder="."):
    """Return every score of each finished run below a folder, by run, row and name."""
    root = Path(folder, "outputs")
    contents = find_runs(root) if root.is_dir() else FolderContents([], [])
    assert not contents.left_out
    return {
        (run.result.run_id, number, key): value
        for run in contents.runs
        for number, row in enumerate(summarize(run).rows)
        for key, value in row.items()
        if isinstance(value, float)
    }


def same(expected):
    """Match scores within rounding, since a resumed encoding has other batches."""
    assert expected
    return pytest.approx(expected, rel=1e-3, abs=0.002)


def full_disk(largest_file):
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))


def obey_permissions():
    """Root writes to read-only folders, unless it gives up its capabilities."""
    if os.geteuid() == 0:
        version_3, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_3, none) == 0


def signal_while_writing(number, operations, place=".staging"):
    """At that many renames and removals after the first file in a place is begun."""
    left = None

    def count(event, arguments):
        nonlocal left
        if event == "open" and left is None and place in str(arguments[0]):
            left = operations if arguments[2] & (os.O_WRONLY | os.O_RDWR) else None
        elif event in ("os.rename", "os.remove", "os.rmdir") and left is not None:
            left -= 1
            if left == 0:
                signal.raise_signal(number)

    sys.addaudithook(count)


def signal_while_moving_into_place(number):
    """When the first staged file is about to move into the run's folder."""
    has_signalled = False

    def watch(event, arguments):
        nonlocal has_signalled
        if event == "os.rename" and not has_signalled:
            source, target = map(str, arguments[:2])
            if ".staging" in source and ".staging" not in target:
                has_signalled = True
                signal.raise_signal(number)

    sys.addaudithook(watch)
