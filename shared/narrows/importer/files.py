"""A user's file as bytes: opened once, read several times, gunzipped on the way."""

import gzip
import io
import os
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from narrows.formats.rows.text import Readable
from narrows.importer.options import FileFormat
from narrows.model.errors import BadInput

_GZIP_MAGIC = b"\x1f\x8b"
_BY_MAGIC: dict[bytes, FileFormat] = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",  # The older .xls, which the same library reads.
}
_BY_SUFFIX: dict[str, FileFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".ndjson": "ndjson",
    ".jsonl": "ndjson",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
    ".lp": "line-protocol",
    ".line": "line-protocol",
}
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_LINE_PROTOCOL = re.compile(rb"(\s*#.*\n)*\s*(\\.|[^\\\s])+ (\\.|[^\\\s=])+=\S.* -?\d+\r?(\n|$)")


class InputFile:
    """The file as it was when opened: what a logger appends meanwhile is for the next import."""

    def __init__(self, path: Path, on_read: Callable[[float], None] = lambda _: None) -> None:
        self.path = path
        self.on_read = on_read
        """Is told how much of the file a pass has read, from 0 to 1."""
        self._stack = ExitStack()
        with _reading():
            if not stat.S_ISREG(path.stat().st_mode):
                raise BadInput("This is not a regular file. Name files, not a folder or a pipe.")
            self._file = self._stack.enter_context(path.open("rb"))
            self._size = os.fstat(self._file.fileno()).st_size
            self._gzipped = self._file.read(2) == _GZIP_MAGIC
        self._unpacked: IO[bytes] | None = None
        name = Path(path.stem) if path.suffix.lower() == ".gz" else path
        self._suffix = name.suffix.lower()
        # Under an ASCII locale, Python passes a name's other bytes on undecoded.
        self.stem = os.fsencode(name.stem).decode(errors="replace")

    def close(self) -> None:
        self._stack.close()

    def detect_format(self) -> FileFormat:
        head = self.from_start().read(1 << 12).removeprefix(b"\xef\xbb\xbf")
        if not head:
            raise BadInput("The file is empty. Check the export that made it.")
        if found := _BY_MAGIC.get(head[:4]) or _BY_SUFFIX.get(self._suffix):
            return found
        return (
            "json"
            if _JSON.match(head)
            else "line-protocol"
            if _LINE_PROTOCOL.match(head)
            else "csv"
        )

    def from_start(self) -> "_Guarded":
        """The content. Only the latest reader may be used."""
        self._file.seek(0)
        packed: Any = _Prefix(self._file, self._size, self.on_read)
        return _Guarded(gzip.GzipFile(fileobj=packed, mode="rb") if self._gzipped else packed)

    def seekable(self) -> IO[bytes]:
        """The content, for formats that are read out of order. Gzip goes to a temporary file."""
        if self._gzipped and self._unpacked is None:
            with _reading():
                self._unpacked = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(self.from_start(), self._unpacked)
        content = self._unpacked or self._file
        content.seek(0)
        return content


class _Prefix(io.RawIOBase):
    def __init__(self, file: IO[bytes], size: int, on_read: Callable[[float], None]) -> None:
        self._file, self._size, self._on_read = file, size, on_read

    def read(self, size: int = -1, /) -> bytes:
        left = self._size - self._file.tell()
        data = self._file.read(left if size < 0 else min(size, left))
        if left and size and not data:
            raise BadInput("The file shrank while it was read. Import it again.")
        self._on_read(self._file.tell() / max(self._size, 1))
        return data


class _Guarded:
    def __init__(self, source: Readable) -> None:
        self._source = source

    def read(self, size: int = -1, /) -> bytes:
        with _reading():
            return self._source.read(size)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"The file is not whole, valid gzip ({error}). Copy it again.") from None
    except OSError as error:
        raise BadInput(f"The file cannot be read: {error.strerror or error}.") from None
