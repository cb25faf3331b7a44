"""The console's files, held in memory as they are sent."""

import gzip
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

STATIC = Path(__file__).with_name("static")

_PAGE = "index.html"
_VERSION = b"{version}"
# Python's own table differs from one machine to the next, and a browser refuses a module whose
# type is wrong.
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


@dataclass(frozen=True)
class Asset:
    media_type: str
    plain: bytes
    gzipped: bytes


@dataclass(frozen=True)
class Assets:
    version: str
    """A digest of every file. The page has it in their addresses, so two releases never mix."""
    page: Asset
    files: Mapping[str, Asset]
    """By path below `version`."""


def read_assets(folder: Path = STATIC) -> Assets:
    contents = {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.suffix in _MEDIA_TYPES
    }
    version = hashlib.sha256(repr(contents).encode()).hexdigest()[:12]
    page = _asset(_PAGE, contents.pop(_PAGE).replace(_VERSION, version.encode()))
    return Assets(version, page, {name: _asset(name, one) for name, one in contents.items()})


def _asset(name: str, content: bytes) -> Asset:
    return Asset(_MEDIA_TYPES[Path(name).suffix], content, gzip.compress(content, mtime=0))
