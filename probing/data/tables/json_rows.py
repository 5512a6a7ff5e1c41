"""Parse JSONL files and JSON arrays value by value, keeping the line on which each starts."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from probing.data import limits
from probing.data.text_file import TextFile

_SPACES = re.compile(r"\s*")


def line_values(file: TextFile) -> Iterator[tuple[int, object]]:
    """Yield the JSON value on each line that is not blank."""
    for number, line in file.lines():
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = f"this is not a JSON object ({_explain(error)})."
                raise file.error(number, f"{cause} Write one whole on each line.") from None


def array_items(file: TextFile) -> Iterator[tuple[int, object]]:
    """Yield each item of the file's one array. json.loads would not say on which line it stands."""
    lines = replace(file, longest_line=limits.JSON_CHARACTERS).lines()
    text = "\n".join(line for _, line in lines)
    decoder = json.JSONDecoder()
    line_number = 1
    previous_start = 0
    offset = _skip_spaces(text, 0)
    separator = "["
    try:
        while text.startswith(separator, offset):
            start = _skip_spaces(text, offset + 1)
            line_number += text.count("\n", previous_start, start)
            value, end = decoder.raw_decode(text, start)
            yield line_number, value
            previous_start = start
            offset = _skip_spaces(text, end)
            separator = ","
        if text[offset:].rstrip() != "]":
            raise json.JSONDecodeError("Expecting ',' or the last ']'", text, offset)
    except (ValueError, RecursionError) as error:
        cause = f"broken JSON ({_explain(error)}). Give one array of objects, or one on each line."
        raise file.error(getattr(error, "lineno", line_number), cause) from None


def _skip_spaces(text: str, offset: int) -> int:
    spaces = _SPACES.match(text, offset)
    return spaces.end() if spaces else offset


def _explain(error: Exception) -> str:
    """Return a short reason for one of the errors that Python's JSON parser raises."""
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg}, column {error.colno}"
    return "it is nested too deep" if isinstance(error, RecursionError) else "a number is too long"
