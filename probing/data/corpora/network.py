"""Tell an absent network from a faulty one, and explain why a download failed."""

import errno
import http.client
import socket
import ssl
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import requests
import urllib3

from probing.errors import ProbingError, first_line
from probing.terminal import shown_time

BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
MOST_SECONDS_OF_WAITING = 300

_SECONDS_TO_CONNECT = 5
_NO_ROUTE_ERRORS = (
    errno.EADDRNOTAVAIL,
    errno.EAFNOSUPPORT,
    errno.ECONNREFUSED,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETUNREACH,
)
_CHECK_PROXY = "Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY, and that the proxy allows this host."


class Fault(NamedTuple):
    """Why a download failed, and what the user can do about it."""

    cause: str
    advice: str
    is_blocked: bool = False
    """Whether this address is of no use to us, though another may be."""
    is_bad_transfer: bool = False
    """Whether the content came incomplete or wrong, so that asking again may help."""


class DownloadError(ProbingError):
    """A download failed although there is a network, so the sample may not stand in."""

    def __init__(self, url: str, fault: Fault) -> None:
        super().__init__(
            f"{without_password(url)} could not be downloaded: {fault.cause}. {fault.advice} "
            "Finished files are kept for the next run. Or point PROBING_CORPORA at a copy of the "
            "corpora, or try the generated sample: data=sample."
        )
        self.url = url
        self.fault = fault

    def __reduce__(self) -> tuple[object, ...]:
        """Make the error picklable, since a sweep's launcher sends it between processes."""
        return type(self), (self.url, self.fault)


def is_absent(url: str) -> bool:
    """Tell whether the host's name is unknown, or all its addresses refuse a connection at once.

    A timeout proves no absence, and behind a proxy nothing does. In those cases the download is
    tried, and says what is wrong.
    """
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or _proxy_for(url):
            return False
        address = (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        socket.create_connection(address, _SECONDS_TO_CONNECT, all_errors=True).close()
    except ExceptionGroup as group:
        return all(getattr(error, "errno", None) in _NO_ROUTE_ERRORS for error in group.exceptions)
    except (OSError, ValueError) as error:
        return isinstance(error, socket.gaierror)
    return False


def without_password(url: str) -> str:
    """Return the URL without its user and password, since messages reach logs and records."""
    scheme, separator, rest = url.rpartition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}{separator}{host.rpartition('@')[2]}{slash}{path}"


def retry_after_seconds(headers: Mapping[str, str]) -> float:
    """Return the wait that a Retry-After header asks for, or 0 if it is absent or malformed."""
    try:
        return urllib3.Retry().parse_retry_after(headers.get("Retry-After", "0"))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0


def diagnose(url: str, error: Exception) -> Fault:
    """Return the fault behind an error of requests or urllib3."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return _diagnose_status(url, error.response)
    causes = list(_causes(error))
    detail = first_line(causes[-1])

    def caused_by(*types: type[BaseException]) -> bool:
        return any(isinstance(cause, types) for cause in causes)

    if caused_by(ssl.SSLCertVerificationError):
        return Fault(
            f"the TLS certificate is not trusted ({detail})",
            "If your network inspects TLS, set REQUESTS_CA_BUNDLE to its certificate file; "
            "otherwise check this machine's clock.",
        )
    if caused_by(requests.exceptions.ProxyError):
        cause = f"the proxy {_proxy_for(url)} failed ({detail})"
        return Fault(cause, _CHECK_PROXY, is_blocked=True)
    if caused_by(requests.ConnectTimeout):
        cause = "no connection was made in time, so the link is too slow or a firewall drops it"
        return Fault(cause, "Without a network, set PROBING_OFFLINE=1.", is_blocked=True)
    if caused_by(TimeoutError, requests.Timeout):
        return Fault("the link is stalled or too slow", "Try a better connection.")
    if caused_by(urllib3.exceptions.NewConnectionError):
        cause = f"no connection could be made ({detail})"
        return Fault(cause, "Check the network.", is_blocked=True)
    if caused_by(ssl.SSLError):
        advice = "Check the address, and any proxy or firewall that inspects TLS."
        return Fault(f"the TLS connection failed ({detail})", advice)
    if caused_by(ConnectionError, http.client.HTTPException, urllib3.exceptions.ProtocolError):
        return Fault(f"the connection was cut ({detail})", "Check the network.")
    return Fault(
        first_line(error).replace(url, without_password(url)).rstrip("."),
        "Check the mirror's address, the proxy's and REQUESTS_CA_BUNDLE, where they are set.",
    )


def _diagnose_status(url: str, response: requests.Response) -> Fault:
    """Return the fault behind a response with an error status."""
    status = response.status_code
    proxy = _proxy_for(url)
    sender = f"the server, or the proxy {proxy}," if proxy else "the server"
    cause = f"{sender} answers {status} {response.reason}".rstrip()
    if status in BUSY_STATUSES or "Retry-After" in response.headers:
        seconds = retry_after_seconds(response.headers)
        if seconds:
            cause += (
                f" and asks for a wait of {shown_time(seconds)}, but a download tries five times "
                f"and waits {shown_time(MOST_SECONDS_OF_WAITING)} at most in all"
            )
        if status in (403, 429):
            return Fault(cause, "Requests from your address are limited for now, so try later.")
        return Fault(cause, "It is failing for now, so try later.")
    if proxy and status != 404:
        return Fault(cause, _CHECK_PROXY, is_blocked=True)
    return Fault(cause, "If a mirror is set, check its address and its files.", is_blocked=True)


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the environment sets for this URL, if any."""
    proxy = requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
    return without_password(proxy) if proxy else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and each one behind it. requests passes some of them as arguments."""
    while error is not None:
        yield error
        wrapped = (argument for argument in error.args if isinstance(argument, BaseException))
        error = error.__cause__ or next(wrapped, None)
