"""Read the lines of a text file, whatever its compression, encoding and line ends."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, cast

from probing.data import limits
from probing.errors import ProbingError, file_error

Line = tuple[int, str]
"""A line's number, counted from 1, and its text."""

LONE_SURROGATE = re.compile("[\ud800-\udfff]")

_ENCODINGS_WITH_A_MARK = ("utf-8-sig", "utf-16", "utf-32")
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"
# This code point is no character. It is a line feed of UTF-16, read in the wrong byte order.
_SWAPPED_LINE_FEED = "\u0a00"
_GZIP_SIGNATURE = b"\x1f\x8b"
_OTHER_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook, where a text file is needed",
    b"\xd0\xcf\x11\xe0": "an Excel workbook, where a text file is needed",
    b"PAR1": "a Parquet file, where a text file is needed",
    b"\xfd7zXZ": "an xz archive. Unpack it first",
    b"BZh91AY": "a bzip2 archive. Unpack it first",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}
_HEAD_LINES = 400
_HEAD_CHARACTERS = 20_000


def is_text(value: object) -> bool:
    """Tell whether the value is a string of whole characters.

    JSON can spell half of a character (a lone surrogate), which no tokenizer accepts.
    """
    return isinstance(value, str) and not LONE_SURROGATE.search(value)


@dataclass(frozen=True)
class TextFile:
    """A text file that is read line by line, so that it is never held in memory whole."""

    path: Path
    encoding: str | None = None
    """The encoding that the user named. A byte-order mark in the file overrides it."""
    longest_line: int = limits.LINE_CHARACTERS

    def error(self, line: int | None, cause: str) -> ProbingError:
        """Return an error that names this file and, if it is known, the line."""
        return file_error(self.path, line, cause)

    def head(self) -> list[str]:
        """Return the first lines, which are enough to recognise the file's format."""
        return [line[:_HEAD_CHARACTERS] for _, line in islice(self.lines(), _HEAD_LINES)]

    def start(self) -> str:
        """Return the first characters, without reading all of a very long first line."""
        with self._open_text() as stream:
            return stream.read(_HEAD_CHARACTERS).removeprefix(_BYTE_ORDER_MARK)

    @cached_property
    def signature(self) -> bytes:
        """The first four bytes, by which a binary format is recognised."""
        if self.path.exists() and not self.path.is_file():
            raise self.error(None, "this is not a file but a pipe or a device. Save it as a file.")
        with self._explain_errors(), self.path.open("rb") as stream:
            return stream.read(4)

    @property
    def guessed_encoding(self) -> str | None:
        """The encoding of a UTF-16 or UTF-32 file, if neither a mark nor the user named it."""
        if self.encoding or self._unicode_encoding in ("utf-8", *_ENCODINGS_WITH_A_MARK):
            return None
        return self._unicode_encoding

    def lines(self, keep_ends: bool = False) -> Iterator[Line]:
        """Yield each line with its number, and refuse a line that is not text."""
        number = 0
        with self._open_text() as stream:
            while line := stream.readline(self.longest_line + 1):
                number += 1
                text = line.rstrip("\r\n")
                self._check_line(number, text)
                line_end = line[len(text) :] if keep_ends else ""
                yield number, _without_file_marks(number, text) + line_end

    def blocks(self) -> Iterator[list[Line]]:
        """Yield each run of lines between blank ones, which in CoNLL formats is a sentence."""
        block: list[Line] = []
        for number, line in self.lines():
            if line.strip():
                block.append((number, line))
                if len(block) > limits.SENTENCE_WORDS:
                    raise self.error(
                        block[0][0],
                        f"over {limits.SENTENCE_WORDS:,} lines follow without a blank one. "
                        "Put a blank line between sentences.",
                    )
            elif block:
                yield block
                block = []
        if block:
            yield block

    @cached_property
    def _unicode_encoding(self) -> str:
        """The form of Unicode that the first bytes show, which is UTF-8 if they show no other.

        Legacy encodings are never guessed, because a wrong guess changes words in silence.
        """
        return json.detect_encoding(self._first_bytes)

    @cached_property
    def _first_bytes(self) -> bytes:
        """The start of the content, after any gzip compression is undone."""
        with self._explain_errors(), self._open_binary() as stream:
            return stream.read(max(map(len, _OTHER_SIGNATURES)))

    @property
    def _encoding_in_use(self) -> str:
        """The encoding that the user set, unless none is set or a byte order mark overrules it."""
        # One key names the encoding of all splits, so a file that names its own is believed.
        if self.encoding and self._unicode_encoding not in _ENCODINGS_WITH_A_MARK:
            return self.encoding
        return self._unicode_encoding

    def _open_binary(self) -> IO[bytes]:
        opener = gzip.open if self.signature.startswith(_GZIP_SIGNATURE) else open
        return cast(IO[bytes], opener(self.path, "rb"))

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        for signature, description in _OTHER_SIGNATURES.items():
            if self._first_bytes.startswith(signature):
                raise self.error(None, f"this is {description}.")
        with self._explain_errors(), self._open_binary() as binary:
            # A byte that cannot be decoded becomes a lone surrogate, so its line can be named.
            yield io.TextIOWrapper(binary, self._encoding_in_use, "surrogateescape", newline="")

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        """Turn the errors of opening, unpacking and decoding into errors that name the file."""
        try:
            yield
        except FileNotFoundError as error:
            raise self.error(None, "there is no such file. Check the path.") from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            cause = "the gzip data is cut short or damaged. Copy or compress the file again."
            raise self.error(None, cause) from error
        except UnicodeError as error:
            cause = "its encoding is broken, or it is cut short. Save it again as UTF-8."
            raise self.error(None, cause) from error
        except OSError as error:
            raise self.error(None, f"it cannot be read ({error.strerror}).") from error

    def _check_line(self, number: int, line: str) -> None:
        """Refuse a line that is too long, or that shows that the encoding is the wrong one."""
        if len(line) > self.longest_line:
            raise self.error(
                number,
                f"the line has over {self.longest_line:,} characters. "
                "Write one record on each line.",
            )
        if "\0" in line or _SWAPPED_LINE_FEED in line:
            raise self.error(
                number,
                f"it holds a NUL byte, so it is not text in {self._encoding_in_use}. Save it as "
                "UTF-8. If it is UTF-16 or UTF-32 without a byte-order mark, you can also name "
                "its encoding, as in data.encoding=utf-16-le or data.encoding=utf-16-be.",
            )
        undecoded = None if line.isascii() else LONE_SURROGATE.search(line)
        if undecoded:
            raise self.error(
                number,
                f"the byte 0x{ord(undecoded[0]) & 0xFF:02X} is not {self.encoding or 'UTF-8'}. "
                "Save the file as UTF-8, or name its encoding: data.encoding=cp1252 is "
                "the usual one on Windows (for probing.convert, encoding=cp1252).",
            )


def _without_file_marks(number: int, line: str) -> str:
    """Remove the marks of a file's start and end. Files joined with `cat` carry them inside."""
    if line.startswith(_BYTE_ORDER_MARK):
        is_a_word_of_its_own = number > 1 and line[1:2] in ("\t", " ")
        if not is_a_word_of_its_own:
            line = line[1:]
    return "" if line == _DOS_END_OF_FILE else line
