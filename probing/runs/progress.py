"""The form in which an unfinished run keeps its measurements, to resume from.

A changed digit would still be valid JSON, and would end up in the result. So each line of JSON
follows its checksum.
"""

import json

import xxhash


def with_checksum(value: object) -> str:
    """Return a JSON-like value as one line of text, which `verified_json` reads."""
    text = json.dumps(value)
    return f"{xxhash.xxh3_64_hexdigest(text.encode())} {text}"


def verified_json(line: bytes) -> bytes:
    """Return the JSON in such a line, or raise a ValueError if it is damaged or cut off.

    >>> verified_json(with_checksum({"bits": 1.5}).encode())
    b'{"bits": 1.5}'
    """
    checksum, _, content = line.partition(b" ")
    if checksum != xxhash.xxh3_64_hexdigest(content).encode():
        raise ValueError("the checksum does not fit")
    return content
