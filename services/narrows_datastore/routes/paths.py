"""Reading a name and parameters out of a URL."""

from collections.abc import Sequence
from urllib.parse import unquote

from fastapi import Request

from narrows.model.errors import BadInput
from narrows.model.names import check_name
from narrows.runtime.auth import grant_of


def stream_name(request: Request) -> str:
    """The name in `/v1/streams/{stream}/...`, if the caller's token is for that stream."""
    return _name(request, "stream", "stream")


def table_name(request: Request) -> str:
    """The name in `/v1/tables/{name}`. A token is limited to tables as it is to streams."""
    return _name(request, "table", "name")


def check_parameters(request: Request, known: Sequence[str]) -> None:
    """A misspelt one would change what is stored: without `tags`, different series merge."""
    if unknown := sorted(set(request.query_params) - set(known)):
        raise BadInput(f"There is no parameter {unknown[0]!r}. Use {', '.join(known)}.")


def _name(request: Request, kind: str, parameter: str) -> str:
    try:
        # The router would hide bytes that are not UTF-8.
        unquote(request.scope["raw_path"], errors="strict")
    except UnicodeDecodeError:
        raise BadInput(f"The {kind}'s name is not UTF-8. Percent-encode it as UTF-8.") from None
    name = check_name(kind, request.path_params[parameter])
    grant_of(request).check(name)
    return name
