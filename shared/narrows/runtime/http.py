"""What routes share: problem details, bounded bodies, and stopping when the caller has gone."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Scope

from narrows.formats.problems import PROBLEM_JSON
from narrows.model.errors import BadInput, NarrowsError, TooLarge, Unavailable, UnsupportedFormat
from narrows.runtime.drain import Drain
from narrows.runtime.tasks import race

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

ErrorForm = Callable[[NarrowsError], Response]

HEALTH_PATHS = frozenset({"/healthz", "/readyz"})
INTERNAL = "/internal/"
LOG_FACTS = "narrows.log_facts"
RETRY_AFTER_S = 2
BODY_SILENCE_S = 60
MAX_WAIT_S = 3600


def json_response(content: Any, status: int = 200, **headers: str) -> Response:
    return Response(orjson.dumps(content), status, headers, "application/json")


def error_headers(status: int) -> dict[str, str]:
    if status == 503:
        return {"retry-after": str(RETRY_AFTER_S)}
    return {"www-authenticate": "Bearer"} if status == 401 else {}


def problem_response(error: NarrowsError) -> Response:
    problem = error.problem() | {"detail": error.detail.encode(errors="replace").decode()}
    return Response(orjson.dumps(problem), error.status, error_headers(error.status), PROBLEM_JSON)


def error_response(scope: Scope, error: NarrowsError) -> Response:
    """In the form that the request's route has, and with a line in the log."""
    worth_logging(HTTPConnection(scope), error=error.detail[:500])
    form: ErrorForm = scope["app"].state.error_forms.get(scope["path"], problem_response)
    return form(error)


def stopping_error() -> Unavailable:
    return Unavailable("The service is stopping. Try again shortly.", stopping=True)


def worth_logging(request: HTTPConnection, **facts: object) -> None:
    """Raise the request's line in the log from debug to info, and add `facts` to it."""
    request.scope.setdefault(LOG_FACTS, {}).update(facts)


def describe_faults(faults: Sequence[Mapping[str, Any]]) -> str:
    """The first few of pydantic's faults, as one line that names each field."""
    lines = []
    for fault in faults[:5]:
        field = ".".join(map(str, fault["loc"]))
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        lines.append(f"{field}: {reason}" if field else reason)
    return "; ".join(lines)


def read_json(model: type[M], body: bytes) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise BadInput(f"The request is not valid. {describe_faults(error.errors())}.") from None


def answer_errors_as_problems(app: FastAPI) -> None:
    app.state.error_forms = {}

    @app.exception_handler(NarrowsError)
    async def ours(request: Request, error: NarrowsError) -> Response:
        return error_response(request.scope, error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = describe_faults(error.errors())
        return error_response(request.scope, BadInput(f"The request is not valid. {faults}."))

    @app.exception_handler(HTTPException)
    async def routing(request: HTTPConnection, error: HTTPException) -> Response:
        method, path = request.scope.get("method", "GET"), request.scope["path"]
        detail = f"{method} {path}: {error.detail}. See /openapi.json."
        worth_logging(request)
        problem = {"type": "about:blank", "title": error.detail, "status": error.status_code}
        body = orjson.dumps(problem | {"detail": detail})
        return Response(body, error.status_code, error.headers, PROBLEM_JSON)

    async def no_route(scope: Scope, *_: object) -> None:
        """Starlette's own would refuse a WebSocket with 403, which reads as a wrong token."""
        raise HTTPException(404)

    app.router.default = no_route

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=499)


class DamagedBody(BadInput):
    """It could not be decompressed. `content` is what arrived."""

    def __init__(self, detail: str, content: bytes) -> None:
        super().__init__(detail)
        self.content = content


async def read_body(
    request: Request,
    max_bytes: int,
    on_chunk: Callable[[int], None] | None = None,
    *,
    snappy: bool = False,
) -> bytes:
    """The body, decompressed. Raises TooLarge as soon as it passes `max_bytes`.

    It may be gzipped. With `snappy`, it must be one block of Snappy instead.
    """
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding not in (("", "snappy") if snappy else ("", "identity", "gzip")):
        raise UnsupportedFormat(
            f"Content-Encoding {encoding[:60]!r} is not supported. "
            f"Use {'snappy' if snappy else 'gzip'}."
        )
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise _too_large(max_bytes)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(BODY_SILENCE_S) as silence:
            async for chunk in request.stream():
                silence.reschedule(asyncio.get_running_loop().time() + BODY_SILENCE_S)
                size += len(chunk)
                if size > max_bytes:
                    raise _too_large(max_bytes)
                if on_chunk:
                    on_chunk(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        raise Unavailable(f"The body stopped for {BODY_SILENCE_S} s. Send it again.") from None
    body = b"".join(chunks)
    if snappy or encoding == "gzip":
        return await asyncio.to_thread(_unsnap if snappy else _gunzip, body, max_bytes)
    return body


def _unsnap(body: bytes, max_bytes: int) -> bytes:
    import cramjam  # Only the datastore has use for it.

    try:
        # A block states its size first, and is refused if it holds any more.
        if cramjam.snappy.decompress_raw_len(body) > max_bytes:
            raise _too_large(max_bytes)
        return bytes(cramjam.snappy.decompress_raw(body))
    except cramjam.DecompressionError as error:
        detail = f"The body is not one whole block of Snappy ({error}). Send it again."
        raise DamagedBody(detail, body) from None


def _gunzip(body: bytes, max_bytes: int) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        detail = f"The body is not whole, valid gzip ({error}). Send it again."
        raise DamagedBody(detail, body) from None
    if len(content) > max_bytes:
        raise _too_large(max_bytes)
    return content


def _too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"The body is larger than the limit of {max_bytes} bytes. Send less at a time.")


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, and cancel it if the caller hangs up. Read the body first.

    Raises Unavailable if the process is stopping, and the work's time to drain has run out.
    """
    drain: Drain = request.app.state.drain
    return await _until(request, work, drain.out_of_time())


async def long_poll(request: Request, waiting: Coroutine[Any, Any, T]) -> T:
    """`while_connected` for work that only waits, and so need not hold up a stop."""
    drain: Drain = request.app.state.drain
    return await _until(request, waiting, drain.begun.wait())


async def _until(
    request: Request, work: Coroutine[Any, Any, T], stopped: Coroutine[Any, Any, object]
) -> T:
    async def hung_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, stopping = asyncio.create_task(work), asyncio.create_task(stopped)
    done = await race(working, stopping, asyncio.create_task(hung_up()))
    if not working.cancelled():
        return working.result()
    raise stopping_error() if stopping in done else ClientDisconnect
