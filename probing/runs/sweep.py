"""What the jobs of a sweep or a study share: the values they agree on, and what they have said."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from probing import atomic


class Sweep:
    """A store of strings in which the first value that any job gives a key holds for all jobs.

    With a folder, it is shared across processes and machines. A lone run has one to itself.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._settled: dict[str, str] = {}
        self._said: set[str] = set()

    @property
    def has_many_jobs(self) -> bool:
        """Whether the command runs other jobs besides this one."""
        return self._folder is not None

    @contextmanager
    def of_many_jobs(self) -> Iterator[None]:
        """Share it for the block among the jobs that this process runs or gives to its workers."""
        if self._folder:
            yield
            return
        with TemporaryDirectory(prefix="probing-jobs-") as folder:
            self._folder = Path(folder)
            try:
                yield
            finally:
                self._folder = None

    def is_first_to_say(self, message: str) -> bool:
        """Return True to the first job that asks about a message, so that it is printed once."""
        if message in self._said:
            return False
        self._said.add(message)
        if self._folder:
            digest = hashlib.sha256(message.encode(errors="backslashreplace")).hexdigest()
            try:
                (self._folder / f".said-{digest[:16]}").touch(exist_ok=False)
            except OSError as error:  # On a full disk, every job says it.
                return not isinstance(error, FileExistsError)
        return True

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
