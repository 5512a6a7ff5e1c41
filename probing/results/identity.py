"""What every kind of run is named and versioned by."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from probing import __version__, fingerprints

METHOD_VERSIONS = {"edge": 2, "tree": 1, "similarity": 1, "finetune": 1}
"""Raised whenever a change moves a kind's results, so that old ones are not taken for new ones."""

_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "torchmetrics", "numpy")


def name_of(kind: str, determinants: Mapping[str, Any]) -> str:
    """A key added later must be left out while it has the value that keeps the old meaning."""
    return fingerprints.of_values([{"method": METHOD_VERSIONS[kind], **determinants}])[:16]


def versions(kind: str) -> dict[str, object]:
    return {
        "probing": __version__,
        "method": METHOD_VERSIONS[kind],
        "python": platform.python_version(),
        **{name: version(name) for name in _LIBRARIES},
    }
