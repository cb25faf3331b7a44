"""Reading a stream's name out of a URL."""

from urllib.parse import unquote

from fastapi import Request

from narrows.model.errors import BadInput
from narrows.model.names import check_name
from narrows.runtime.auth import grant_of


def stream_name(request: Request) -> str:
    """The name in `/v1/streams/{stream}/...`, if the caller's token is for that stream."""
    try:
        # The router would hide bytes that are not UTF-8.
        unquote(request.scope["raw_path"], errors="strict")
    except UnicodeDecodeError:
        raise BadInput("The stream's name is not UTF-8. Percent-encode it as UTF-8.") from None
    name = check_name("stream", request.path_params["stream"])
    grant_of(request).check(name)
    return name
