"""What an application calls."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import httpx

from narrows.client._answer import Answer, read_answer, warn_if_incomplete
from narrows.client._connection import Connection, segment, stream_path
from narrows.client._retries import persist
from narrows.client._rows import Rows, as_json
from narrows.client._sql import Parameters, bind
from narrows.client._writing import PART_BYTES, Frame, Written, key_for, telling, write_in_parts
from narrows.model.errors import BadInput, NotFound, TooCostly

_JSON = "application/json"
_ARROW = "application/vnd.apache.arrow.stream"


class _QueryOptions(TypedDict, total=False):
    allow_partial: bool | None
    max_staleness: float | str | None
    resolution: int | str | None
    max_error: float | None
    max_link_bytes: int | str | None
    max_result_bytes: int | str | None
    timeout_s: float | None


class Client(Connection):
    """Calls one site, which answers for itself and for every site below it.

    Raises BadInput where the request must change, and Unavailable where a later one may succeed.
    Its calls block, and threads may share it.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca: Path | str | None = None,
        timeout_s: float = 300,
        retry_s: float = 60,
    ) -> None:
        """`url`, `token` and `ca` default to NARROWS_URL, NARROWS_TOKEN and NARROWS_TLS_CA.

        `ca` is the PEM file of a private authority that has signed the site's certificate.
        `retry_s` is how long a request is tried again after it first fails.
        """
        super().__init__(url, token, ca, timeout_s)
        self._retry_s = retry_s

    def write(
        self,
        stream: str,
        rows: Rows | Frame,
        *,
        tags: str | Sequence[str] = (),
        identity: Literal["series", "append"] | None = None,
        time: str | None = None,
        timezone: str | None = None,
        precision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Written:
        """Store dicts, or an Arrow, pandas or Polars frame, durably and once.

        All rows are stored or none, except that a large frame goes in parts. `time` names a frame's
        column of times, and `timezone` is that of its times without one, by default UTC.
        `precision` is the unit of times given as numbers.
        """
        params = {"tags": [tags] if isinstance(tags, str) else list(tags)}
        given = {"identity": identity, "precision": precision}
        params |= {name: [value] for name, value in given.items() if value}
        key = key_for(idempotency_key, is_retried=self._retry_s > 0)

        def send(kind: str, body: bytes, part_key: str | None) -> Written:
            path = f"{stream_path(stream)}/rows"
            answer = self._json(self._store(path, kind, body, params, part_key))
            # Under a key that was made here, a duplicate is this call's own earlier attempt.
            duplicate = answer["duplicate"] and bool(idempotency_key)
            return Written(rows=answer["rows"], duplicate=duplicate, position=answer["position"])

        with telling(key):
            if not isinstance(rows, Frame):
                if time or timezone:
                    raise BadInput("`time` and `timezone` are for frames. Give each dict a 'time'.")
                return send(_JSON, as_json(rows), key)
            from narrows.client._frames import Batches, as_body

            tables = Batches(rows, timed=True, time=time, timezone=timezone).tables(PART_BYTES)
            return write_in_parts(tables, key, lambda part, key: send(_ARROW, as_body(part), key))

    def write_lines(
        self, lines: str | bytes, *, precision: str = "ns", idempotency_key: str | None = None
    ) -> None:
        """Store InfluxDB line protocol. If some lines are refused, the others are still stored."""
        if not isinstance(lines, str | bytes):
            raise BadInput("Give the lines as one text, as with '\\n'.join(lines).")
        key = key_for(idempotency_key, is_retried=self._retry_s > 0)
        try:
            with telling(key):
                self._store("/api/v2/write", "text/plain", lines, {"precision": precision}, key)
        except TooCostly as error:  # On this route, as in InfluxDB, 422 means refused lines.
            raise BadInput(error.detail, **error.facts) from None

    def flush(self) -> None:
        """Seal the site's open rows into partitions."""
        self._ask("POST", "/v1/flush")

    def sql(
        self, sql: str, parameters: Parameters | None = None, **options: Unpack[_QueryOptions]
    ) -> Answer:
        """Run one SELECT. `parameters` fill each `$name`, or each `?`.

        Warns with IncompleteAnswer if the answer is partial or approximate. `allow_partial` is by
        default what the token says, or else false. With `max_staleness`, in seconds or as "5m",
        replicas may answer alone. `resolution` and `max_error` allow coarser summaries.
        """
        body = {"sql": bind(sql, parameters), **options}
        response = self._ask("POST", "/v1/query", json=body, headers={"accept": _ARROW})
        warn_if_incomplete(answer := read_answer(response, self._url))
        return answer

    def query(
        self, sql: str, parameters: Parameters | None = None, **options: Unpack[_QueryOptions]
    ) -> dict[str, Any]:
        """As `sql`, but the site's JSON: `columns`, `rows`, `missing_sites`, `stats` and more."""
        body = {"sql": bind(sql, parameters), **options}
        return dict(self._json(self._ask("POST", "/v1/query", json=body)))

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
        return dict(self._json(self._ask("POST", "/v1/topk", json=body)))

    def put_table(
        self,
        name: str,
        rows: Rows | Frame,
        *,
        hand_down: bool | None = None,
        timezone: str | None = None,
    ) -> dict[str, Any]:
        """Replace a small reference table, all at once. `hand_down` sends it to the sites below."""
        if isinstance(rows, Frame):
            from narrows.client._frames import Batches, as_body

            kind, body = _ARROW, as_body(Batches(rows, timed=False, timezone=timezone).whole())
        else:
            kind, body = _JSON, as_json(rows)
        params = {} if hand_down is None else {"hand_down": hand_down}
        path = f"/v1/tables/{segment(name)}"
        return dict(self._json(self._store(path, kind, body, params, None, "PUT")))

    def delete_table(self, name: str) -> None:
        """Delete a reference table, if there is one."""
        with suppress(NotFound):
            self._ask("DELETE", f"/v1/tables/{segment(name)}")

    def tables(self) -> list[dict[str, Any]]:
        """This site's reference tables."""
        return self._listed("tables")

    def sites(self) -> list[dict[str, Any]]:
        """Every site below this one."""
        return self._listed("sites")

    def streams(self) -> list[dict[str, Any]]:
        """Every stream at this site or below it."""
        return self._listed("streams")

    def partitions(self) -> list[dict[str, Any]]:
        """This site's own partitions, and its replicas of others'."""
        return self._listed("partitions")

    def _listed(self, what: str) -> list[dict[str, Any]]:
        return list(self._json(self._ask("GET", f"/v1/{what}"))[what])

    def _ask(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Until the site has answered once, a failure is more likely a wrong URL than an outage."""
        attempt = partial(self._request, method, path, **options)
        return persist(attempt, self._retry_s, lambda: self._has_answered)

    def _store(
        self,
        path: str,
        kind: str,
        body: str | bytes,
        params: Mapping[str, Any],
        key: str | None,
        method: str = "POST",
    ) -> httpx.Response:
        headers = {b"content-type": kind.encode()}
        if key:
            headers[b"idempotency-key"] = key.encode()
        attempt = partial(self._request, method, path, content=body, params=params, headers=headers)
        return persist(attempt, self._retry_s, lambda: True)

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise BadInput(f"{self._url} does not answer as a site does. Check the URL.") from None
