"""Errors in the forms that InfluxDB's clients and Prometheus read."""

from fastapi import Response

from narrows.model.errors import BadInput, NarrowsError
from narrows.runtime.http import ErrorForm, error_headers, json_response

_CODES = {
    401: "unauthorized",
    403: "forbidden",
    413: "request too large",
    415: "unsupported media type",
    422: "unprocessable entity",
}


class RefusedLines(BadInput):
    """`shown` has the number, the fault and the text of the first few."""

    status = 422

    def __init__(self, detail: str, shown: list[tuple[int, str, str]], *, whole: bool) -> None:
        super().__init__(detail, line=shown[0][0])
        self.shown = shown
        self.whole = whole
        """The other lines were not stored either."""


def _v1(error: NarrowsError) -> Response:
    status = 400 if isinstance(error, RefusedLines) else error.status
    return _json({"error": error.detail, **error.facts}, status)


def _v2(error: NarrowsError) -> Response:
    code = _CODES.get(error.status, "invalid" if error.status < 500 else "unavailable")
    return _json({"code": code, "message": error.detail, **error.facts}, error.status)


def _v3(error: NarrowsError) -> Response:
    if not isinstance(error, RefusedLines):
        return _json({"error": error.detail, "data": None}, error.status)
    data = [
        {"line_number": line, "error_message": fault, "original_line": text}
        for line, fault, text in error.shown
    ]
    # Clients know these two by their first words. Telegraf logs nothing but `error`.
    if error.whole:
        words = f"parsing failed for write_lp endpoint: {error.detail}"
        return _json({"error": words, "data": data[0]}, 400)
    words = f"partial write of line protocol occurred: {error.detail.partition(': ')[2]}"
    return _json({"error": words, "data": data}, 400)


def _plain(error: NarrowsError) -> Response:
    """Prometheus logs an answer's first line."""
    return Response(f"{error.detail}\n", error.status, error_headers(error.status), "text/plain")


def _json(body: dict[str, object], status: int) -> Response:
    return json_response(body, status, **error_headers(status))


ERROR_FORMS: dict[str, ErrorForm] = {
    "/write": _v1,
    "/query": _v1,
    "/api/v2/write": _v2,
    "/api/v3/write_lp": _v3,
    "/api/v1/write": _plain,
    "/api/v1/prom/write": _plain,
}
