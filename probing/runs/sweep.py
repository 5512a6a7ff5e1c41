"""What the jobs of a sweep or a study agree on."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from probing import atomic


class Sweep:
    """With a folder, it holds across processes and machines. A lone run has one to itself."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._settled = folder, dict[str, str]()

    def get(self, key: str) -> str | None:
        if self._folder and key not in self._settled:
            with suppress(OSError):
                self._settled[key] = (self._folder / key).read_text()
        return self._settled.get(key)

    def settle(self, key: str, value: str) -> str:
        """The first job's value holds, and is returned."""
        if self._folder:
            # The job reports a full disk itself.
            with suppress(OSError), FileLock(self._folder / f".{key}.lock"):
                if self.get(key) is None:
                    atomic.write_text(self._folder / key, value)
        return self._settled.setdefault(key, value)
