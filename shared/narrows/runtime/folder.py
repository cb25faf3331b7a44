"""A service's data folder: its lock, its format version, and writing files that survive."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic import BaseModel, ValidationError

from narrows.model.errors import NarrowsError, Unavailable

M = TypeVar("M", bound=BaseModel)

FORMAT_VERSION = 1


@contextmanager
def claim_folder(folder: Path) -> Iterator[Path]:
    """Hold `folder` against other processes. The kernel frees the lock if this one dies."""
    lock = filelock.FileLock(folder / "LOCK", blocking=False, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise NarrowsError(
            f"Another process is using the data folder {folder}. Stop it, or give another --data."
        ) from None
    except OSError as error:
        raise NarrowsError(f"Cannot use the data folder {folder}: {error.strerror}.") from error
    try:
        _check_format(folder)
        yield folder
    finally:
        lock.release()


def _check_format(folder: Path) -> None:
    marker = folder / "FORMAT"
    if not marker.exists():
        write_durably(marker, f"{FORMAT_VERSION}\n".encode())
        sync_folder(folder.parent)
        sync_folder(folder.parent.parent)
    found = marker.read_text(errors="replace").strip()
    if found != str(FORMAT_VERSION):
        raise NarrowsError(
            f"The data folder {folder} has format version {found!r}, and this narrows reads "
            f"version {FORMAT_VERSION}. Run the narrows that wrote it, or a later one."
        )


def write_durably(path: Path, content: bytes | memoryview, *, private: bool = False) -> None:
    """After a crash, `path` holds either all of `content` or what it held before."""
    draft = path.with_name(path.name + ".tmp")
    try:
        if private:
            draft.unlink(missing_ok=True)
            draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_record(path: Path, record: BaseModel) -> None:
    """Durably, and for its owner's eyes only."""
    try:
        write_durably(path, record.model_dump_json(exclude_none=True).encode(), private=True)
    except OSError as error:
        raise Unavailable(f"Cannot write {path}: {error.strerror}.") from error


def read_record(path: Path, kind: type[M], then: str = "join anew") -> M | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise NarrowsError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError:
        # Its own message would quote the file, which may hold a secret.
        raise NarrowsError(f"{path} is damaged. Restore it, or delete it and {then}.") from None


def sync_folder(folder: Path) -> None:
    """Make the creation, renaming or removal of files in `folder` durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
