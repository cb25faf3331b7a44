"""Requests to one site, whose failures become narrows's errors."""

import re
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import Any

import httpx

from narrows.backends.http import HttpClient
from narrows.formats.problems import read_problem
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.names import printable
from narrows_loadgen.traffic.plan import Target

ARROW = "application/vnd.apache.arrow.stream"

_TIMEOUT = httpx.Timeout(60, connect=10)
_TRY_AGAIN = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_LONGEST_RETRY_AFTER_S = 3600


class NoAnswer(Unavailable):
    """Nothing answered, so the URL may be wrong, and the request may have taken effect."""


class Connection:
    """Raises Unavailable where a retry may succeed. Every error names the URL."""

    def __init__(self, target: Target, trust: ssl.SSLContext, token_flag: str) -> None:
        self.url = target.url
        self._token_flag = token_flag
        headers = {b"authorization": f"Bearer {target.token}".encode()} if target.token else {}
        self._http = HttpClient(
            base_url=target.url, headers=headers, timeout=_TIMEOUT, verify=trust
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def site_name(self) -> str:
        answer = await self.request("GET", "/readyz", timeout=_TIMEOUT.connect)
        try:
            name = answer.json()["site"]
        except (ValueError, LookupError, TypeError):
            name = None
        if not isinstance(name, str):
            raise BadInput(f"{self.url} is not a narrows site: /readyz names none. Check the URL.")
        return name

    async def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            answer = await self._http.request(method, path, **options)
        except httpx.RequestError as error:
            raise self._unanswered(error) from error
        if not answer.is_success:
            raise self._refusal(answer, path)
        return answer

    def _unanswered(self, error: httpx.RequestError) -> NarrowsError:
        reason = (str(error) or type(error).__name__).rstrip(".")
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            return BadInput(
                f"The certificate of {self.url} is not trusted: {reason}. Use a host name that it "
                "holds, and give a private authority with --ca."
            )
        return NoAnswer(f"{self.url} does not answer: {reason}.")

    def _refusal(self, answer: httpx.Response, path: str) -> NarrowsError:
        status = answer.status_code
        problem = read_problem(status, answer.content)
        detail = printable(problem.detail)
        if status == HTTPStatus.UNAUTHORIZED:
            detail = f"The token is missing or wrong. Give it with {self._token_flag}."
        elif status == HTTPStatus.FORBIDDEN:
            detail += f" The flag for this URL's token is {self._token_flag}."
        elif answer.has_redirect_location:
            detail = f"It redirects to {printable(answer.headers['location'])}. Check the URL."
        elif status == HTTPStatus.NOT_FOUND:
            detail = f"There is no {path}. Check that this is a site's base URL."
        kind = Unavailable if status in _TRY_AGAIN else type(problem)
        error = kind(f"{self.url} answered {status}: {detail}")
        wait_s = retry_after_s(answer.headers.get("retry-after", ""), time.time())
        error.facts = problem.facts | {"retry_after_s": wait_s}
        return error


def retry_after_s(header: str, now_s: float) -> float:
    """The wait that a Retry-After asks for, in seconds or as a date. Nonsense asks for none."""
    if re.fullmatch("[0-9]+", header):
        return min(float(header), _LONGEST_RETRY_AFTER_S)
    try:
        date = parsedate_tz(header)
        return min(max(mktime_tz(date) - now_s, 0), _LONGEST_RETRY_AFTER_S) if date else 0
    except (ValueError, OverflowError):
        return 0
