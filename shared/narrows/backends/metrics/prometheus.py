"""The scaled-out metric source: Prometheus's query API, held to one site's processes."""

import asyncio
import re
import ssl
from collections.abc import Sequence

import httpx

from narrows.backends.http import HttpClient
from narrows.backends.metrics import Figures
from narrows.model.errors import Unavailable

DEADLINE_S = 5.0

_LABEL = re.compile("[A-Za-z_][A-Za-z0-9_]*")


class Prometheus:
    """`url` may have a path, and a user and password for basic authentication."""

    def __init__(self, url: str, site: str, *, verify: ssl.SSLContext | bool = True) -> None:
        given = httpx.URL(url)
        self._auth = (given.username, given.password) if given.userinfo else None
        self._url = given.copy_with(userinfo=b"")
        self._site = site
        self._verify = verify
        self._client: HttpClient | None = None
        self._opening = asyncio.Lock()

    async def values(self, metric: str, by: Sequence[str] = ()) -> Figures:
        return await self._sum(f"{{__name__={_text(metric)}}}", by)

    async def snapshot(self, metrics: Sequence[str], by: Sequence[str] = ()) -> dict[str, Figures]:
        names = _text("|".join(map(re.escape, metrics)))
        figures = await self._sum(f"{{__name__=~{names}}}", ["__name__", *by])
        found: dict[str, Figures] = {metric: {} for metric in metrics}
        for (metric, *labels), value in figures.items():
            found[metric][tuple(labels)] = value
        return found

    async def rates(self, metric: str, window_s: float, by: Sequence[str] = ()) -> Figures:
        window_ms = max(1, round(window_s * 1000))
        return await self._sum(f"rate({{__name__={_text(metric)}}}[{window_ms}ms])", by)

    async def check(self) -> None:
        site = _text(self._site)
        query = f"narrows_info{{site={site}}} or narrows_info{{exported_site={site}}}"
        found = await self._query(query, ["exported_site"])
        if (self._site,) in found:
            raise Unavailable(
                f"Prometheus at {self._url} renames this site's label site to exported_site. "
                "Set honor_labels: true in the job that scrapes it."
            )
        if ("",) not in found:
            raise Unavailable(
                f"Prometheus at {self._url} has no narrows_info for the site {self._site!r}. "
                "Have it scrape /metrics of each of the site's processes, and see its Targets page."
            )

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _sum(self, series: str, by: Sequence[str]) -> Figures:
        ours = f"{series} and on (job, instance) narrows_info{{site={_text(self._site)}}}"
        # A label's name cannot be quoted. No series has an illegal one, so it parts no sums.
        labels = ", ".join(filter(_LABEL.fullmatch, by))
        return await self._query(f"sum by ({labels}) ({ours})", by)

    async def _query(self, query: str, by: Sequence[str]) -> Figures:
        try:
            async with asyncio.timeout(DEADLINE_S):
                client = await self._open()
                response = await client.get("api/v1/query", params={"query": query})
        except (httpx.HTTPError, OSError) as error:
            silent = isinstance(error, TimeoutError)
            cause = f"no answer in {DEADLINE_S:g} s" if silent else str(error) or repr(error)
            raise Unavailable(
                f"Cannot reach Prometheus at {self._url}: {cause.rstrip('.')}. "
                "Check that it runs, and that prometheus_url is right (with TLS, also tls_ca)."
            ) from error
        try:
            return {
                tuple(series["metric"].get(label, "") for label in by): float(series["value"][1])
                for series in response.json()["data"]["result"]
            }
        except (ValueError, LookupError, TypeError) as error:
            raise Unavailable(f"Prometheus at {self._url} {_refusal(response)}") from error

    async def _open(self) -> HttpClient:
        async with self._opening:
            # Making a client reads the trusted certificates from disk. A proxy in the
            # environment is for the uplink, not for a server inside the site.
            self._client = self._client or await asyncio.to_thread(
                HttpClient,
                base_url=self._url,
                auth=self._auth,
                verify=self._verify,
                timeout=None,
                trust_env=False,
            )
            return self._client


def _refusal(response: httpx.Response) -> str:
    status = response.status_code
    if status in (401, 403):
        return f"refused access ({status}). Check the user and password in prometheus_url."
    try:
        return f"failed a query: {response.json()['error'][:300]}. See its log."
    except (ValueError, LookupError, TypeError):
        return (
            f"answered {status} with no query result. "
            "Check that it is ready, and that prometheus_url is its base URL."
        )


def _text(text: str) -> str:
    """`text` as a PromQL string literal."""
    plain = {chr(code) for code in range(32, 127)} - {'"', "\\"}
    return '"' + "".join(char if char in plain else f"\\U{ord(char):08x}" for char in text) + '"'
