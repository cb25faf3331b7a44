"""Checking a backup, and unpacking it."""

import hashlib
import os
import re
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext
from pathlib import Path

import orjson

from narrows.model.backups import SERVICE_MANIFEST, SITE_MANIFEST, Manifest
from narrows.model.errors import BadInput, NarrowsError
from narrows.runtime.folder import sync_folder

_PATH = re.compile(r"(?P<service>[a-z]+)/(?P<path>(\w[\w.-]*/)?\w[\w.-]*)", re.ASCII)
_CHUNK_BYTES = 2**20
_MAX_MANIFEST_BYTES = 256 * 2**20


def check(file: Path) -> Manifest:
    return _read(file, lambda _, __: None)


def unpack(file: Path, data: Path, services: Collection[str] | None) -> Manifest:
    """No service's folder appears until all of `file` has been checked."""

    def place(service: str, path: str) -> Path | None:
        if services is not None and service not in services:
            return None
        if (data / service).exists():
            raise BadInput(f"{data / service} exists. Move it away, or give another --data.")
        return Path(scratch) / service / path

    try:
        data.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=data, prefix=".narrows-restore-") as scratch:
            manifest = _read(file, place)
            if absent := sorted(set(services or ()) - set(manifest.services)):
                raise BadInput(f"{file} has no {absent[0]}, only {', '.join(manifest.services)}.")
            for folder, _, _ in os.walk(scratch):
                sync_folder(Path(folder))
            for service in list(Path(scratch).iterdir()):
                service.rename(data / service.name)
        sync_folder(data)
    except OSError as error:
        raise NarrowsError(f"Cannot restore into {data}: {error.strerror}.") from error
    return manifest


def _read(file: Path, place: Callable[[str, str], Path | None]) -> Manifest:
    found, stated = defaultdict[str, dict[str, str]](dict), {}
    manifest = None
    try:
        with tarfile.open(file, "r|*") as archive:
            for member in archive:
                named = _PATH.fullmatch(member.name)
                if not member.isfile() or not (named or member.name == SITE_MANIFEST):
                    raise ValueError(f"it holds {member.name[:100]!r}")
                content = archive.extractfile(member)
                assert content is not None
                if named is None:
                    manifest = Manifest.model_validate_json(content.read(_MAX_MANIFEST_BYTES))
                elif named["path"] == SERVICE_MANIFEST:
                    stated[named["service"]] = orjson.loads(content.read(_MAX_MANIFEST_BYTES))
                else:
                    target = place(named["service"], named["path"])
                    found[named["service"]][named["path"]] = _copy(content.read, target)
        if manifest is None:
            raise ValueError("its end is missing")
        for service in {*manifest.services, *found}:
            if service not in manifest.services or found[service] != stated.get(service):
                raise ValueError(f"the files of the {service} fail their checksums")
    except (tarfile.TarError, EOFError, ValueError, TypeError) as error:
        # tarfile raises TypeError where a gzip header is cut short.
        reason = "it is cut short" if isinstance(error, TypeError) else str(error).splitlines()[0]
        raise BadInput(f"{file} is not a whole backup of narrows: {reason}.") from error
    return manifest


def _copy(read: Callable[[int], bytes], target: Path | None) -> str:
    checksum = hashlib.sha256()
    if target:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch(0o600)
    with target.open("wb") if target else nullcontext() as out:
        while chunk := read(_CHUNK_BYTES):
            checksum.update(chunk)
            if out:
                out.write(chunk)
        if out:
            out.flush()
            os.fsync(out.fileno())
    return checksum.hexdigest()
