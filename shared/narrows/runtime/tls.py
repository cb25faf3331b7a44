"""The TLS contexts with which a site serves and calls."""

import ssl
from pathlib import Path

from narrows.model.errors import BadInput


def trusting(ca: Path | str | None) -> ssl.SSLContext:
    """For a client. With `ca`, only what that authority has signed is trusted."""
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise BadInput(f"Cannot read the CA certificate {ca}: {_reason(error)}.") from error


def serving(cert: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password of some kind, OpenSSL would wait at the terminal for one.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise BadInput(
            f"Cannot use the certificate {cert} with the key {key}: {_reason(error)}."
        ) from error
    return context


def _reason(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return (error.reason or "not PEM, or encrypted").lower().replace("_", " ")
    return str(error.strerror)
