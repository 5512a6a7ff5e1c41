"""Read the members of a tar.gz archive as it arrives, without trusting their names or sizes."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, cast

READ_ERRORS = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)
"""What reading raises if the archive ends short, is no archive, or is too large."""

_MOST_UNPACKED_BYTES = 16 * 10**9
_MOST_HEADER_BYTES = 2**20


def members(chunks: Iterator[bytes]) -> Iterator[tuple[PurePosixPath, int, Iterator[bytes]]]:
    """Yield the path, size and content of each regular file.

    Links, and paths that lead out of the archive, are skipped.
    """
    with gzip.GzipFile(fileobj=_ChunkReader(chunks), mode="rb") as unpacked:
        bounded = _BoundedReader(unpacked)
        with tarfile.open(fileobj=cast(IO[bytes], bounded), mode="r|") as tar:
            for member in iter(tar.next, None):
                # Otherwise tarfile would keep every header in memory.
                tar.members.clear()  # type: ignore[attr-defined]
                end = member.offset_data + member.size
                bounded.limit = min(end + _MOST_HEADER_BYTES, _MOST_UNPACKED_BYTES)
                path = PurePosixPath(member.name)
                is_safe = member.isfile() and not path.is_absolute() and ".." not in path.parts
                content = tar.extractfile(member) if is_safe else None
                if content:
                    yield path, member.size, iter(partial(content.read, 2**16), b"")


class _ChunkReader(io.RawIOBase):
    """Presents an iterator of chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = b""

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer from the current chunk, and return the number of bytes written."""
        chunk = self._unread or next(self._chunks, b"")
        size = min(len(buffer), len(chunk))
        buffer[:size] = chunk[:size]
        self._unread = chunk[size:]
        return size


class _BoundedReader:
    """A file that cannot be read past `limit`.

    tarfile reads an extended header into memory, whatever size that header claims.
    """

    def __init__(self, file: gzip.GzipFile) -> None:
        self._file = file
        self.limit = _MOST_HEADER_BYTES

    def read(self, size: int) -> bytes:
        """Return the next bytes, unless the limit has been passed."""
        if self._file.tell() > self.limit:
            raise tarfile.ReadError("it unpacks to more than is allowed")
        return self._file.read(size)
