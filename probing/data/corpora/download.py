"""Fetch an open corpus on first use: pinned, checked by hash, in parallel, with retries."""

import shutil
import tarfile
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlsplit

import pooch
import requests
from filelock import FileLock

from probing import atomic, environment, fingerprints
from probing.data.corpora.catalog import OpenCorpus, RemoteFile
from probing.errors import ProbingError, file_error, first_line
from probing.terminal import messages, progress

_WORKERS = 8
_RETRY_WAITS = (0.5, 1.0, 3.0, 10.0)
_LONGEST_REQUESTED_WAIT = 120
_SECONDS_TO_REACH = 5
_SECONDS_OF_SILENCE = 30
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class Unreachable(ProbingError):
    """The corpus is not on this disk, and its server cannot be reached."""


def fetch(corpus: OpenCorpus, prefixes: tuple[str, ...] = ("",)) -> Path:
    """The corpus's folder, with every file under these prefixes present and verified."""
    folder = environment.corpora_dir() / corpus.name
    data = [
        file for file in corpus.files() if file.path.startswith(prefixes) and not _is_licence(file)
    ]
    if absent := [file for file in data if not (folder / file.path).is_file()]:
        _require_server(corpus, absent[0], folder)
        licences = [file for file in corpus.files() if _is_licence(file)]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / ".download.lock"):
                _download(
                    corpus, [f for f in licences + data if not (folder / f.path).is_file()], folder
                )
        except OSError as error:
            raise ProbingError(
                f"{corpus.name} cannot be saved in {folder} ({error}). "
                "Point PROBING_CORPORA at a folder that can be written and has room."
            ) from error
    for file in data:
        if fingerprints.of_file(folder / file.path) != file.sha256:
            cause = (
                "its sha256 hash is not that of the pinned release, so it was changed or damaged."
            )
            raise file_error(folder / file.path, None, f"{cause} Delete it to download it again.")
    return folder


def _is_licence(file: RemoteFile) -> bool:
    return "LICENSE" in file.path or "README" in file.path


def _url(corpus: OpenCorpus, file: RemoteFile) -> str:
    if mirror := environment.corpora_mirror():
        return f"{mirror.rstrip('/')}/{corpus.name}/{quote(file.path)}"
    return corpus.url if corpus.archive_sha256 else f"{corpus.url}/{quote(file.path)}"


def _require_server(corpus: OpenCorpus, file: RemoteFile, folder: Path) -> None:
    url = _url(corpus, file)
    if environment.is_offline():
        reason = "PROBING_OFFLINE forbids downloads"
    elif not _answers(url):
        reason = f"{urlsplit(url).netloc or url} cannot be reached"
    else:
        return
    raise Unreachable(
        f"{folder} lacks {file.path}, and {reason}. "
        "Run once with a network, or point PROBING_CORPORA at a copy of the corpora."
    )


def _answers(url: str) -> bool:
    answered = threading.Event()

    def ask() -> None:
        for _ in range(2):
            with suppress(requests.RequestException):
                requests.head(url, timeout=_SECONDS_TO_REACH)
                answered.set()
                return

    # A name lookup obeys no timeout, so it gets a thread that we need not wait for.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_REACH)
    return answered.is_set()


def _download(corpus: OpenCorpus, files: list[RemoteFile], folder: Path) -> None:
    if not files:  # Another process fetched them while we waited.
        return
    messages.print(f"{corpus.name}: licence: {corpus.licence}\n  Please cite: {corpus.citation}")
    pooch.get_logger().setLevel("WARNING")
    total = sum(file.size for file in files)
    with progress(f"Downloading {corpus.name} ({total / 1e6:.1f} MB)") as update:
        transfer = _Transfer(lambda done: update(min(done, total), total, ""))
        if corpus.archive_sha256 and not environment.corpora_mirror():
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
                archive = Path(scratch) / "archive.tar"
                transfer.get(corpus.url, corpus.archive_sha256, archive)
                _unpack(archive, files, folder)
        else:
            pool = ThreadPoolExecutor(_WORKERS)
            try:
                jobs = [
                    pool.submit(transfer.get, _url(corpus, f), f.sha256, folder / f.path)
                    for f in files
                ]
                for job in as_completed(jobs):
                    job.result()
            finally:
                transfer.cancelled.set()
                pool.shutdown(cancel_futures=True)
        update(total, total, "")


def _unpack(archive: Path, files: list[RemoteFile], folder: Path) -> None:
    """Only the pinned members are written, under our names for them."""
    with tarfile.open(archive) as tar:
        members = {PurePosixPath(member.name).name: member for member in tar if member.isfile()}
        for file in files:
            source = tar.extractfile(members[file.path]) if file.path in members else None
            if source is None:
                raise ProbingError(f"The archive of {folder.name} has no {file.path}.")
            with atomic.replacing(folder / file.path) as scratch, scratch.open("wb") as out:
                shutil.copyfileobj(source, out)


class _Transfer:
    """pooch writes to a scratch file, and gives it its name only once the hash is right."""

    def __init__(self, report: Callable[[int], None]) -> None:
        self.cancelled = threading.Event()
        self._report = report
        self._received = 0
        self._lock = threading.Lock()
        self._of_thread = threading.local()

    def get(self, url: str, sha256: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        for wait in (*_RETRY_WAITS, None):
            try:
                pooch.retrieve(
                    url, f"sha256:{sha256}", path.name, path.parent, downloader=self._stream
                )
                return
            except requests.RequestException as error:
                fault, response = first_line(error), error.response
                if response is not None and response.status_code not in _PASSING_STATUSES:
                    break
                asked = "" if response is None else response.headers.get("Retry-After", "")
                if wait is not None and asked.isdecimal():
                    wait = min(int(asked), _LONGEST_REQUESTED_WAIT)
            except ValueError:
                fault = "its sha256 hash is not that of the pinned release, so it was discarded"
            if wait is None or self.cancelled.wait(wait):
                break
        raise ProbingError(
            f"{url} could not be downloaded: {fault}. Run the command again: finished files are "
            "kept. If it goes on, point PROBING_CORPORA at a copy of the corpora."
        )

    def _stream(self, url: str, path: str, _: object) -> None:
        if not hasattr(self._of_thread, "session"):
            self._of_thread.session = requests.Session()
        with self._of_thread.session.get(url, stream=True, timeout=_SECONDS_OF_SILENCE) as response:
            response.raise_for_status()
            with Path(path).open("wb") as out:
                for chunk in response.iter_content(2**16):
                    if self.cancelled.is_set():
                        raise requests.ConnectionError("cancelled")
                    out.write(chunk)
                    with self._lock:
                        self._received += len(chunk)
                        self._report(self._received)
