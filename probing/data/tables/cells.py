"""What one cell says, whatever type its file gave it."""

import math

from probing.data.tables.columns import MINIMAL_PAIR, SPAN_CELL_ROLES
from probing.data.tables.spans import BadRow
from probing.data.text_file import is_text
from probing.errors import quoted

_TEXT_ROLES = ("text", "text2", *MINIMAL_PAIR)


def is_blank(value: object) -> bool:
    """Whether a cell is empty, in any of the ways that tables have for it."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def cell_text(role: str, name: str, value: object) -> str:
    """JSON and Parquet have types, where a CSV file has only text."""
    if isinstance(value, float) and math.isnan(value):
        value = None
    if isinstance(value, list) and (role == "label" or role.removesuffix("2") in SPAN_CELL_ROLES):
        return str(value)
    if value is None and role not in _TEXT_ROLES:
        return ""
    if isinstance(value, int | float) and role not in _TEXT_ROLES:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if not is_text(value) and role != "genre":
        raise BadRow(f"'{name}' is {quoted(value)}. Give every row a string there.")
    return str(value)
