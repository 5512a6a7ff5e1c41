"""The environment variables that the product reads."""

import os
from pathlib import Path

import platformdirs


def _folder(variable: str, default: str) -> Path:
    given = os.environ.get(variable)
    return Path(given).expanduser() if given else platformdirs.user_cache_path("probing") / default


def corpora_dir() -> Path:
    return _folder("PROBING_CORPORA", "corpora")


def cache_dir() -> Path:
    return _folder("PROBING_CACHE", "cache")


def corpora_mirror() -> str | None:
    return os.environ.get("PROBING_CORPORA_MIRROR") or None


def is_offline() -> bool:
    return os.environ.get("PROBING_OFFLINE", "").lower() not in ("", "0", "false", "no")
