"""The Python client of a site's REST API."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO, Self
from urllib.parse import quote

import httpx
import orjson

from narrows.formats.problems import read_problem
from narrows.model.errors import BadInput, NarrowsError, TooCostly, Unavailable
from narrows.runtime.tls import trusting

__all__ = ["BadInput", "Client", "NarrowsError", "Unavailable"]


class Client:
    """Calls one site, which answers for itself and for every site below it.

    Raises BadInput where the request must change, and Unavailable where a retry may succeed.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        ca: Path | str | None = None,
        timeout_s: float = 300,
    ) -> None:
        """`ca` is the PEM file of a private authority that has signed the site's certificate."""
        self._url = url if "://" in url else f"http://{url}"
        headers = {b"authorization": f"Bearer {token}".encode()} if token else {}
        try:
            self._http = httpx.Client(
                base_url=self._url,
                headers=headers,
                timeout=httpx.Timeout(timeout_s, connect=10),
                verify=trusting(ca),
            )
        except httpx.InvalidURL as error:
            raise BadInput(f"{url!r} is not a URL: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def write(
        self,
        stream: str,
        rows: Sequence[Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
        precision: str | None = None,
    ) -> dict[str, Any]:
        """Store all of `rows` durably, or none. The answer's `rows`, `duplicate` and `position`.

        A datetime without a zone is UTC. `precision` is the unit of times given as numbers.
        """
        headers = {b"content-type": b"application/json"}
        if idempotency_key:
            if not idempotency_key.isprintable() or idempotency_key != idempotency_key.strip():
                raise BadInput(
                    f"The idempotency key {idempotency_key!r} must be printable text with no "
                    "space at either end."
                )
            headers[b"idempotency-key"] = idempotency_key.encode()
        try:
            body = orjson.dumps(
                list(rows),
                default=_to_json,
                option=orjson.OPT_NAIVE_UTC | orjson.OPT_SERIALIZE_NUMPY,
            )
        except orjson.JSONEncodeError as error:
            raise BadInput(
                f"The rows cannot be written: {error}. Use text for names, and text, numbers, "
                "booleans, datetimes or None for values."
            ) from error
        path, params = f"{stream_path(stream)}/rows", {"precision": precision} if precision else {}
        return dict(
            self._request("POST", path, content=body, headers=headers, params=params).json()
        )

    def write_lines(self, lines: str | bytes, *, precision: str = "ns") -> None:
        """Store InfluxDB line protocol. If some lines are refused, the others are still stored."""
        try:
            self._request("POST", "/api/v2/write", content=lines, params={"precision": precision})
        except TooCostly as error:  # On this route, as in InfluxDB, 422 means refused lines.
            raise BadInput(error.detail, **error.facts) from None

    def flush(self) -> None:
        """Seal the site's open rows into partitions."""
        self._request("POST", "/v1/flush")

    def query(
        self,
        sql: str,
        *,
        allow_partial: bool | None = None,
        max_staleness: float | str | None = None,
        resolution: int | str | None = None,
        max_error: float | None = None,
        max_link_bytes: int | str | None = None,
    ) -> dict[str, Any]:
        """The answer's `columns`, `rows`, `missing_sites` and `stats`.

        `allow_partial` is by default what the token says, or else false. With `max_staleness`, in
        seconds or as "5m", replicas may answer alone, and the answer then has `as_of`.
        `resolution` and `max_error` allow coarser summaries, which `sources` then names.
        """
        body = {
            "sql": sql,
            "allow_partial": allow_partial,
            "max_staleness": max_staleness,
            "resolution": resolution,
            "max_error": max_error,
            "max_link_bytes": max_link_bytes,
        }
        return dict(self._request("POST", "/v1/query", json=body).json())

    def topk(
        self,
        stream: str,
        key: str | Sequence[str],
        *,
        score: str = "count(*)",
        k: int = 10,
        where: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        algorithm: str | None = None,
        error_budget: float | None = None,
        allow_partial: bool | None = None,
        max_link_bytes: int | str | None = None,
    ) -> dict[str, Any]:
        """The answer's `items`, `exact`, `rounds`, `missing_sites` and `stats`.

        `score` may also be "sum(COLUMN)". A time may be a span before now, such as "24h".
        """
        body = {
            "stream": stream,
            "key": key if isinstance(key, str) else list(key),
            "score": score,
            "k": k,
            "where": where,
            "since": since.isoformat() if isinstance(since, datetime) else since,
            "until": until.isoformat() if isinstance(until, datetime) else until,
            "algorithm": algorithm,
            "error_budget": error_budget,
            "allow_partial": allow_partial,
            "max_link_bytes": max_link_bytes,
        }
        return dict(self._request("POST", "/v1/topk", json=body).json())

    def sites(self) -> list[dict[str, Any]]:
        """Every site below this one."""
        return list(self._request("GET", "/v1/sites").json()["sites"])

    def streams(self) -> list[dict[str, Any]]:
        """Every stream at this site or below it."""
        return list(self._request("GET", "/v1/streams").json()["streams"])

    def partitions(self) -> list[dict[str, Any]]:
        """This site's own partitions, and its replicas of others'."""
        return list(self._request("GET", "/v1/partitions").json()["partitions"])

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any route, for narrows's own commands."""
        with self._reaching():
            response = self._http.request(method, path, **options)
        # httpx's spent stream refers back to the response. That cycle would keep each body in
        # memory until the garbage collector next looks, which is after dozens of them.
        response.stream = httpx.ByteStream(b"")
        return _checked(response)

    def _download(self, path: str, file: BinaryIO) -> None:
        with self._reaching(), self._http.stream("GET", path) as response:
            if not response.is_success:
                response.read()
            for chunk in _checked(response).iter_bytes():
                file.write(chunk)

    def _events(self, method: str, path: str, **options: Any) -> Iterator[dict[str, str]]:
        """The fields of each server-sent event, as a site writes them."""
        with self._reaching(), self._http.stream(method, path, **options) as response:
            if not response.is_success:
                response.read()
            rest = b""
            for chunk in _checked(response).iter_bytes():
                *whole, rest = (rest + chunk).split(b"\n\n")
                for event in (one.decode() for one in whole if not one.startswith(b":")):
                    yield dict(line.split(": ", 1) for line in event.split("\n"))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise BadInput(f"The request has text that is not Unicode: {error}.") from error
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise BadInput(
                    f"The certificate of {self._url} is not trusted: {error}. If a private "
                    "authority has signed it, give that with --ca."
                ) from error
            raise Unavailable(
                f"Cannot reach {self._url}: {str(error).rstrip('.')}. Check that the site is "
                "running, and the URL, which begins with https:// if the site has TLS."
            ) from error


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        problem = read_problem(response.status_code, response.content)
        if (wait := response.headers.get("retry-after", "")).isdecimal():
            problem.facts["retry_after_s"] = int(wait)
        raise problem
    return response


def _to_json(value: object) -> object:
    """What orjson does not write by itself."""
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value))
    if isinstance(value, datetime):  # A subclass, such as a pandas Timestamp.
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def stream_path(stream: str) -> str:
    # Dots are escaped too, or a stream named ".." would be resolved as a path.
    return "/v1/streams/" + quote(stream, safe="", errors="surrogatepass").replace(".", "%2E")
