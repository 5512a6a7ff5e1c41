"""Fetch a model from the Hugging Face hub, or take the cached copy when the hub does not answer."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from fnmatch import fnmatch
from pathlib import Path
from threading import Thread
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from probing.errors import ProbingError, first_line
from probing.terminal import messages

_SECONDS_IF_CACHED = 4
_SECONDS_OTHERWISE = 60


def fetch(
    key: str,
    name: str,
    revision: str | None,
    patterns_for: Callable[[Sequence[str]], Sequence[str]],
    is_complete: Callable[[Path], bool],
) -> Path:
    """Return the folder of a model's snapshot, after downloading the files that it lacks.

    `patterns_for` takes a repository's files and returns the patterns of those that are needed.
    `is_complete` tells whether a cached snapshot can be used. Errors name the config `key`.
    """
    cached = _cached_snapshot(name, revision, patterns_for([]), is_complete)
    if cached and constants.HF_HUB_OFFLINE:
        return cached
    try:
        info = _look_up(name, revision, _SECONDS_IF_CACHED if cached else _SECONDS_OTHERWISE)
    except Exception as error:  # The hub client's errors share no base class.
        if not cached or isinstance(error, RevisionNotFoundError):
            raise _explain_failure(key, name, error) from error
        messages.print(f"The hub gave no answer on {name} ({first_line(error)}): using the cache.")
        return cached
    files = [file.rfilename for file in info.siblings or ()]
    patterns = patterns_for(files)
    needed = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
    if cached and cached.name == info.sha and all((cached / file).is_file() for file in needed):
        return cached
    try:
        return _download(name, revision, needed)
    except Exception as error:
        raise _explain_failure(key, name, error) from error


def _cached_snapshot(
    name: str, revision: str | None, patterns: Sequence[str], is_complete: Callable[[Path], bool]
) -> Path | None:
    """Return the cached snapshot of a model, if there is a complete one."""
    try:
        snapshot = snapshot_download(
            name, revision=revision, allow_patterns=list(patterns), local_files_only=True
        )
    except (OSError, ValueError):
        return None
    return Path(snapshot) if is_complete(Path(snapshot)) else None


def _look_up(name: str, revision: str | None, seconds: float) -> Any:
    """Return the hub's description of a model, or raise TimeoutError after `seconds`.

    It asks in a thread: the client's timeout bounds neither name resolution nor a slow answer.
    """
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(HfApi().model_info(name, revision=revision, timeout=2 * seconds))
        except Exception as error:
            answer.set_exception(error)

    thread = Thread(target=ask, daemon=True)
    thread.start()
    thread.join(seconds)
    if not answer.done():
        raise TimeoutError(f"silent for {seconds:g} s")
    return answer.result()


def _download(name: str, revision: str | None, files: Sequence[str]) -> Path:
    """Download these files, and return the folder of their snapshot.

    `snapshot_download` would list the repository again, through a route that some mirrors lack.
    """
    if not files:
        raise FileNotFoundError("the repository holds no model or tokenizer files")
    hides_bars = not messages.is_terminal and not are_progress_bars_disabled()
    if hides_bars:
        disable_progress_bars()
    try:
        paths = {file: Path(hf_hub_download(name, file, revision=revision)) for file in files}
    finally:
        if hides_bars:
            enable_progress_bars()
    snapshots = {path.parents[file.count("/")] for file, path in paths.items()}
    if len(snapshots) > 1:
        raise OSError("the repository changed during the download, so try again")
    return snapshots.pop()


def _explain_failure(key: str, name: str, error: BaseException) -> ProbingError:
    """Return an error that says what to do about a failure of the hub's client."""
    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return ProbingError(
            f"{key}: {name} is gated. Ask for access at https://huggingface.co/{name}, and once it "
            "is granted, run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, RevisionNotFoundError):
        advice = "Check the revision."
    elif isinstance(error, RepositoryNotFoundError | ValueError):
        advice = "Check the name; a private model needs `hf auth login`."
    else:
        advice = "Check the name, the network, any proxy, and HF_HUB_OFFLINE."
    return ProbingError(
        f"{key}: {name} is not a folder here, and could not be fetched from the Hugging Face "
        f"hub ({first_line(error)}). {advice}"
    )
