"""Stream the content of a URL. urllib3 repeats the requests that fail."""

import time
from collections.abc import Generator, Iterator
from typing import Any, Self

import requests
import urllib3
from requests.adapters import HTTPAdapter

from probing.data.corpora import network
from probing.data.corpora.network import DownloadError
from probing.terminal import messages, shown_time

_BACKOFF_FACTOR = 1.0
_TIMEOUT_SECONDS = 30.0
_LEAST_BYTES_A_SECOND = 1000
_CHUNK_BYTES = 2**16


class _Retry(urllib3.Retry):
    """urllib3's retries, with waits that are announced and bounded."""

    # GitHub's rate limit answers 403 too.
    RETRY_AFTER_STATUS_CODES = frozenset({403, 429, 503})
    seconds_asked_for = 0.0
    """The sum of the Retry-After headers that this request has met."""

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float:
        """Return the seconds that the server asks us to wait, or 0 if it names none."""
        return network.retry_after_seconds(response.headers)

    def increment(self, *args: Any, **kwargs: Any) -> Self:
        """Count a failed attempt, and give up if the server asks for too long a wait."""
        retry = super().increment(*args, **kwargs)
        response = kwargs.get("response")
        asked = 0 if response is None else self.get_retry_after(response)
        retry.seconds_asked_for = self.seconds_asked_for + asked
        if retry.seconds_asked_for > network.MOST_SECONDS_OF_WAITING:
            return self.new(total=0).increment(*args, **kwargs)  # Raises as the last attempt does.
        return retry

    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        """Say how long the wait before the next attempt is, and wait."""
        asked = 0 if response is None else self.get_retry_after(response)
        cause = "the connection failed"
        if response is not None:
            cause = f"the server answers {response.status} {response.reason}"
        if asked:
            messages.print(f"  Waiting {shown_time(asked)}, as asked, to try again: {cause}.")
        elif self.get_backoff_time():
            messages.print(
                f"  Waiting {shown_time(self.get_backoff_time())} to try again: {cause}."
            )
        super().sleep(response)


def open_session() -> requests.Session:
    """Return a session that repeats a request when the connection fails or the server is busy."""
    retry = _Retry(
        total=4,
        connect=1,
        read=2,
        other=1,
        status_forcelist=network.BUSY_STATUSES,
        backoff_factor=_BACKOFF_FACTOR,
        raise_on_status=False,  # The last response is kept, since it explains the failure.
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def stream(
    session: requests.Session, url: str, most_bytes: int, is_archive: bool = False
) -> Generator[bytes, None, None]:
    """Yield the URL's content in chunks, and stop soon after `most_bytes`.

    Every failure is raised as a DownloadError.
    """
    # Some servers call a tar.gz file gzip-encoded, so an archive's bytes are left as they come.
    headers = {"Accept-Encoding": "identity" if is_archive else "gzip"}
    has_begun = False
    try:
        with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            has_begun = True
            received = 0
            for chunk in _read_chunks(response, decode=not is_archive):
                yield chunk
                received += len(chunk)
                if received > most_bytes:
                    return
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        fault = network.diagnose(url, error)
        raise DownloadError(url, fault._replace(is_bad_transfer=has_begun)) from error


def _read_chunks(response: requests.Response, decode: bool) -> Iterator[bytes]:
    """Yield the body as it arrives, and raise TimeoutError if it only trickles in."""
    period_start = time.monotonic()
    received = 0
    # read1 returns what has come, where iter_content would wait on a trickle for a whole chunk.
    while chunk := response.raw.read1(_CHUNK_BYTES, decode_content=decode):
        yield chunk
        received += len(chunk)
        seconds = time.monotonic() - period_start
        if seconds >= _TIMEOUT_SECONDS:
            if received < seconds * _LEAST_BYTES_A_SECOND:
                raise TimeoutError
            period_start = time.monotonic()
            received = 0
