"""The environment variables that the product reads."""

import os
from pathlib import Path

import platformdirs


def _folder(variable: str, default: str) -> Path:
    """Return the folder that a variable names, or else `default` in the user's cache folder."""
    value = os.environ.get(variable)
    return Path(value).expanduser() if value else platformdirs.user_cache_path("probing") / default


def _address(variable: str) -> str | None:
    """Return the URL in a variable without its final slash, or None if it is empty."""
    return os.environ.get(variable, "").strip().rstrip("/") or None


def corpora_dir() -> Path:
    """Return the folder in which corpora are looked for, and to which they are downloaded."""
    return _folder("PROBING_CORPORA", "corpora")


def cache_dir() -> Path:
    """Return the folder of the feature store."""
    return _folder("PROBING_CACHE", "cache")


def corpora_mirror() -> str | None:
    """Return the URL of a server with a copy of the corpora folder, if one is set."""
    return _address("PROBING_CORPORA_MIRROR")


def github_mirror() -> str | None:
    """Return the URL of a server that stands in for github.com, if one is set."""
    return _address("PROBING_GITHUB_MIRROR")


def is_offline() -> bool:
    """Return whether corpus downloads are forbidden."""
    return os.environ.get("PROBING_OFFLINE", "").lower() not in ("", "0", "false", "no")
