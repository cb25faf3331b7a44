"""`narrows backup` and `narrows restore`."""

import os
import tempfile
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

from narrows.cli import options, unpacking
from narrows.client import Client
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.names import printable
from narrows.runtime.folder import sync_folder

_COMPRESSED = (".gz", ".tgz", ".bz2", ".tbz2", ".xz", ".txz", ".zst", ".tzst", ".lz4", ".zip")


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@options.url
@options.token
@options.ca
def backup(file: Path, **at: Any) -> None:
    """Save a running site to FILE, a tar archive. This needs an admin token.

    FILE is replaced only once the new backup is whole and has been checked.
    """
    if file.suffix.lower() in _COMPRESSED:
        raise BadInput(f"A backup is a plain tar archive, not {file.suffix}. End its name in .tar.")
    file = file.absolute()
    try:
        with (
            Client(**at) as client,
            tempfile.TemporaryDirectory(dir=file.parent, prefix=".narrows-backup-") as scratch,
        ):
            draft = Path(scratch) / "backup.tar"
            draft.touch(0o600)
            with draft.open("wb") as out:
                client._download("/v1/backup", out)
                out.flush()
                os.fsync(out.fileno())
            manifest = unpacking.check(draft)
            draft.replace(file)
        sync_folder(file.parent)
    except OSError as error:
        raise NarrowsError(f"Cannot write {file}: {error.strerror}.") from error
    size, services = decimal(file.stat().st_size), ", ".join(manifest.services)
    click.echo(printable(f"Saved the site {manifest.site} ({services}) to {file}: {size}."))


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), help="The data folder.")
@click.option("--services", metavar="A,B", help="Restore only these services. Default: all.")
@click.option("--dry-run", is_flag=True, help="Only check that FILE is whole.")
def restore(file: Path, data: Path | None, services: str | None, dry_run: bool) -> None:
    """Unpack a backup into a data folder that does not have those services' folders yet."""
    if dry_run:
        manifest = unpacking.check(file)
    elif data is None:
        raise BadInput("Give the folder to restore into with --data.")
    else:
        chosen = [name.strip() for name in services.split(",")] if services else None
        manifest = unpacking.unpack(file, data, chosen)
    what = f"the site {manifest.site} as of {manifest.taken_at:%Y-%m-%d %H:%M:%S} UTC"
    click.echo(
        printable(f"{file} is a whole backup of {what}." if dry_run else f"Restored {what}.")
    )
