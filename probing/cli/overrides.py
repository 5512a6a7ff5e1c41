"""Write Python values as Hydra's override strings, so that Hydra reads back the same values."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from hydra.core.override_parser.types import Quote, QuotedString

_PLAIN_WORD = re.compile(r"(?!_|\.\d)[A-Za-z_./][\w./-]*", re.ASCII)
_READ_AS_VALUES = ("null", "true", "false", "inf", "nan")


def override(key: str, value: object) -> str:
    """Return the override that sets a key to a value.

    >>> override("data.train", "a, b.csv"), override("mdl.sizes", [4, 8]), override("task", "pos")
    ('data.train="a, b.csv"', 'mdl.sizes=[4,8]', 'task=pos')
    """
    return f"{key}={_format_value(value)}"


def _format_value(value: object) -> str:
    """Return a Python value as it is written after the `=` of a Hydra override."""
    if isinstance(value, str | PurePath):
        return _format_text(str(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_format_value(part)}" for key, part in value.items()) + "}"
    if hasattr(value, "tolist"):  # A numpy array or number.
        return _format_value(value.tolist())
    if isinstance(value, Sequence):
        return f"[{','.join(map(_format_value, value))}]"
    return json.dumps(value)


def _format_text(text: str) -> str:
    """Return a string in quotes, unless Hydra reads it as a string without them."""
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # Or OmegaConf would take it to interpolate.
    if _PLAIN_WORD.fullmatch(text) and text.lower() not in _READ_AS_VALUES:
        return text
    return QuotedString(text, Quote.double).with_quotes()
