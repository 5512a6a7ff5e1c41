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
    wanted: Callable[[Sequence[str]], Sequence[str]],
    is_whole: Callable[[Path], bool],
) -> Path:
    """The folder of the model's snapshot.

    `wanted` gives the patterns to download from a repository's files, and those that a cached
    copy must have from none.
    """
    cached = _cached(name, revision, wanted([]), is_whole)
    if cached and constants.HF_HUB_OFFLINE:
        return cached
    try:
        about = _look_up(name, revision, _SECONDS_IF_CACHED if cached else _SECONDS_OTHERWISE)
    except Exception as error:  # The hub client's errors share no base class.
        if not cached or isinstance(error, RevisionNotFoundError):
            raise _refusal(key, name, error) from error
        messages.print(f"The hub gave no answer on {name} ({first_line(error)}): using the cache.")
        return cached
    files = [file.rfilename for file in about.siblings or ()]
    patterns = wanted(files)
    needed = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
    if cached and cached.name == about.sha and all((cached / file).is_file() for file in needed):
        return cached
    try:
        return _download(name, revision, needed)
    except Exception as error:
        raise _refusal(key, name, error) from error


def _cached(
    name: str, revision: str | None, patterns: Sequence[str], is_whole: Callable[[Path], bool]
) -> Path | None:
    try:
        found = snapshot_download(
            name, revision=revision, allow_patterns=list(patterns), local_files_only=True
        )
    except (OSError, ValueError):
        return None
    return Path(found) if is_whole(Path(found)) else None


def _look_up(name: str, revision: str | None, seconds: float) -> Any:
    """In a thread, since the client's timeout bounds neither name resolution nor a slow answer."""
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(HfApi().model_info(name, revision=revision, timeout=2 * seconds))
        except Exception as error:
            answer.set_exception(error)

    (thread := Thread(target=ask, daemon=True)).start()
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


def _refusal(key: str, name: str, error: BaseException) -> ProbingError:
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
