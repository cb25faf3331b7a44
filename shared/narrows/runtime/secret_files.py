"""Secrets that are kept in files, out of the environment and the list of processes."""

from pathlib import Path

from narrows.model.errors import BadInput


def read_secret(path: str) -> str:
    try:
        secret = Path(path).read_text("utf-8-sig").strip()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise BadInput(f"Cannot read {path}: {reason}.") from None
    if not secret:
        raise BadInput(f"{path} is empty.")
    return secret
