"""One attempt at a request, with every failure as one of narrows's errors."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, BinaryIO, Self
from urllib.parse import quote

import httpx

from narrows.formats.problems import read_problem
from narrows.model.errors import BadInput, Unavailable
from narrows.runtime.secret_files import read_secret
from narrows.runtime.tls import trusting

_DEFAULT_URL = "http://127.0.0.1:8420"
_CREDENTIALS = re.compile(r"(?<=://).*@|[?#].*", re.S)
_CONTROL = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
# A proxy's ways to say "later".
_TRY_AGAIN = (408, 429)


class Connection:
    def __init__(
        self, url: str | None, token: str | None, ca: Path | str | None, timeout_s: float
    ) -> None:
        """What is None comes from the environment, as it does for the `narrows` command."""
        if url is None:
            url = os.environ.get("NARROWS_URL") or _DEFAULT_URL
        url = url if "://" in url else f"http://{url}"
        self._url = _CREDENTIALS.sub("", url)
        self._has_answered = False
        try:
            self._http = httpx.Client(
                base_url=url,
                headers=_authorization(token),
                timeout=httpx.Timeout(timeout_s, connect=10),
                verify=trusting((os.environ.get("NARROWS_TLS_CA") if ca is None else ca) or None),
            )
        except httpx.InvalidURL as error:
            reason = f": {error}" if url == self._url else ""
            raise BadInput(f"{self._url!r} is not a URL{reason}.") from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any route, for narrows's own commands."""
        with self._reaching():
            response = self._http.request(method, path, **options)
        # httpx's spent stream refers back to the response. That cycle would keep each body in
        # memory until the garbage collector next looks, which is after dozens of them.
        response.stream = httpx.ByteStream(b"")
        self._has_answered = True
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
        except httpx.UnsupportedProtocol:
            raise BadInput(
                f"{self._url!r} is not a URL. Begin it with http:// or https://."
            ) from None
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise BadInput(
                    f"The certificate of {self._url} is not trusted: {error}. If a private "
                    "authority has signed it, give that with --ca, or in NARROWS_TLS_CA."
                ) from error
            raise Unavailable(
                f"Cannot reach {self._url}: {str(error).rstrip('.')}. Check that the site is "
                "running, and the URL, which begins with https:// if the site has TLS."
            ) from error


def stream_path(stream: str) -> str:
    return f"/v1/streams/{segment(stream)}"


def segment(name: str) -> str:
    # Dots are escaped too, or a stream named ".." would be resolved as a path.
    return quote(name, safe="", errors="surrogatepass").replace(".", "%2E")


def _authorization(token: str | None) -> dict[bytes, bytes]:
    if token is None:
        path = os.environ.get("NARROWS_TOKEN_FILE")
        token = os.environ.get("NARROWS_TOKEN") or (read_secret(path) if path else "")
    # httpx would refuse such a header with an error that quotes it.
    if _CONTROL.search(token := token.strip()):
        raise BadInput("The token has a line break or another control character. Remove it.")
    return {b"authorization": f"Bearer {token}".encode()} if token else {}


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        problem = read_problem(response.status_code, response.content)
        if response.status_code in _TRY_AGAIN:
            problem = Unavailable(problem.detail, **problem.facts)
        if (wait_s := _seconds(response.headers.get("retry-after", ""))) is not None:
            problem.facts["retry_after_s"] = wait_s
        raise problem
    return response


def _seconds(retry_after: str) -> int | None:
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return int(retry_after)
        return max(0, math.ceil(parsedate_to_datetime(retry_after).timestamp() - time.time()))
    return None
