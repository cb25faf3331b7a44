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
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from narrows.formats.problems import PROBLEM_JSON
from narrows.model.errors import BadInput, NarrowsError, TooLarge, Unavailable, UnsupportedFormat

T = TypeVar("T")

RETRY_AFTER_S = 2
DRAIN_S = 2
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


def describe_faults(faults: Sequence[Mapping[str, Any]]) -> str:
    """The first few of pydantic's faults, as one line that names each field."""
    lines = []
    for fault in faults[:5]:
        field = ".".join(map(str, fault["loc"]))
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        lines.append(f"{field}: {reason}" if field else reason)
    return "; ".join(lines)


def answer_errors_as_problems(app: FastAPI) -> None:
    @app.exception_handler(NarrowsError)
    async def ours(_: Request, error: NarrowsError) -> Response:
        return problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        faults = describe_faults(error.errors())
        return problem_response(BadInput(f"The request is not valid. {faults}."))

    @app.exception_handler(HTTPException)
    async def routing(request: Request, error: HTTPException) -> Response:
        detail = f"{request.method} {request.url.path}: {error.detail}. See /openapi.json."
        problem = {"type": "about:blank", "title": error.detail, "status": error.status_code}
        body = orjson.dumps(problem | {"detail": detail})
        return Response(body, error.status_code, error.headers, PROBLEM_JSON)

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=499)

    @app.exception_handler(Exception)
    async def unforeseen(_: Request, __: Exception) -> Response:
        return problem_response(NarrowsError("narrows failed here. The site's log has the cause."))


async def read_body(
    request: Request, max_bytes: int, on_chunk: Callable[[int], None] | None = None
) -> bytes:
    """The body, gunzipped if need be. Raises TooLarge as soon as it passes `max_bytes`."""
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding not in ("", "identity", "gzip"):
        raise UnsupportedFormat(f"Content-Encoding {encoding!r} is not supported. Use gzip.")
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
    return await asyncio.to_thread(_gunzip, body, max_bytes) if encoding == "gzip" else body


def _gunzip(body: bytes, max_bytes: int) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"The body is not whole, valid gzip ({error}). Send it again.") from None
    if len(content) > max_bytes:
        raise _too_large(max_bytes)
    return content


def _too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"The body is larger than the limit of {max_bytes} bytes. Send less at a time.")


def stopping(app: FastAPI) -> asyncio.Event:
    """Set once the process has been told to stop."""
    if not hasattr(app.state, "stopping"):
        app.state.stopping = asyncio.Event()
    event: asyncio.Event = app.state.stopping
    return event


async def while_connected(
    request: Request, work: Coroutine[Any, Any, T], *, drain_s: float = DRAIN_S
) -> T:
    """Await `work`, and cancel it if the caller hangs up. Read the body first.

    Once the process is told to stop, `work` has `drain_s` left. Then this raises Unavailable.
    """

    async def hung_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    async def drained() -> None:
        await stopping(request.app).wait()
        await asyncio.sleep(drain_s)

    working, draining = asyncio.create_task(work), asyncio.create_task(drained())
    tasks = [working, draining, asyncio.create_task(hung_up())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if not working.cancelled():
        return working.result()
    if draining in done:
        raise Unavailable("The service is stopping. Try again shortly.", stopping=True)
    raise ClientDisconnect


async def long_poll(request: Request, waiting: Coroutine[Any, Any, T]) -> T:
    """`while_connected` for work that only waits, and so need not hold up a stop."""
    return await while_connected(request, waiting, drain_s=0)
