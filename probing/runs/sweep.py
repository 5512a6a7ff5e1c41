"""Values on which all the jobs of a sweep or a study must agree."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from probing import atomic


class Sweep:
    """A store of strings in which the first value that any job gives a key holds for all jobs.

    With a folder, it is shared across processes and machines. A lone run has one to itself.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._settled: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        """Return the value that some job has settled for the key, if any has."""
        if self._folder and key not in self._settled:
            with suppress(OSError):
                self._settled[key] = (self._folder / key).read_text()
        return self._settled.get(key)

    def settle(self, key: str, value: str) -> str:
        """Propose a value for the key, and return the one that holds, which is the first job's."""
        if self._folder:
            # The job reports a full disk itself.
            with suppress(OSError), FileLock(self._folder / f".{key}.lock"):
                if self.get(key) is None:
                    atomic.write_text(self._folder / key, value)
        return self._settled.setdefault(key, value)
