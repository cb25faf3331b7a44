"""The site's routes that an import uses. Overload and lost answers are retried."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from narrows.client import Client, stream_path
from narrows.importer.ledger import Checkpoint, History, Source
from narrows.model.batch import Batch
from narrows.model.errors import Conflict, Unavailable
from narrows.model.names import fold, sql_name, sql_text
from narrows.model.schema import Column, Identity, StreamSchema

RETRY_WAITS_S = (0.5, 1, 2, 4, 8, 15, 30)
COUNT_TIMEOUT_S = 10

_ARROW = "application/vnd.apache.arrow.stream"


class Site:
    """Reads the site's schemas when it is made, and raises Unavailable if it is not there."""

    def __init__(
        self,
        client: Client,
        waits_s: Sequence[float] = RETRY_WAITS_S,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._client = client
        self._waits_s = waits_s
        self._sleep = sleep
        self._streams = {fold(stream["name"]): stream for stream in client.streams()}

    def schema(self, stream: str) -> StreamSchema | None:
        if (found := self._streams.get(fold(stream))) is None:
            return None
        columns = []
        for column in found["columns"]:
            with suppress(ValidationError):  # Sites below may disagree on its type.
                columns.append(Column.model_validate(column))
        identity = self.identity(stream) or "append"
        return StreamSchema(name=found["name"], identity=identity, columns=tuple(columns))

    def identity(self, stream: str) -> Identity | None:
        """The stream's identity, if it exists and its sites agree."""
        sites = self._streams.get(fold(stream), {}).get("sites", [])
        identities: set[Identity] = {site["identity"] for site in sites}
        return identities.pop() if len(identities) == 1 else None

    def count_own_rows(self, stream: str, conditions: Sequence[str]) -> int:
        """Of the rows written to this site, those that meet the SQL conditions. Not retried."""
        name = self._client._request("GET", "/readyz", timeout=COUNT_TIMEOUT_S).json()["site"]
        where = " AND ".join([f"_site = {sql_text(name)}", *conditions])
        body = {"sql": f"SELECT count(*) FROM {sql_name(stream)} WHERE {where}"}
        answer = self._client._request("POST", "/v1/query", json=body, timeout=COUNT_TIMEOUT_S)
        return int(answer.json()["rows"][0][0])

    def history(self, stream: str, path: str, first_row: str) -> History:
        by_path = self._source(stream, path)
        slots = [self._source(stream, f"{first_row}/0")]
        while slots[-1].offset:
            slots.append(self._source(stream, f"{first_row}/{len(slots)}"))
        pointed_at = self._source(stream, by_path.checkpoint.slot) if by_path.checkpoint else None
        return History(by_path, slots, pointed_at)

    def write(
        self, batch: Batch, identity: Identity | None, source: Source, checkpoint: Checkpoint
    ) -> Source:
        """Store the rows once, after those that `source` has. Returns the source as it then is."""
        text = checkpoint.model_dump_json(exclude_none=True)
        params = {"tags": batch.tags, "source": source.name, "offset": source.offset}
        params |= {"checkpoint": text} | ({"identity": identity} if identity else {})
        try:
            self._call(
                "POST",
                f"{stream_path(batch.stream)}/rows",
                params=params,
                content=_packed(batch.table),
                headers={"content-type": _ARROW},
            )
        except Conflict as error:
            if "checkpoint" not in error.facts:
                raise
            # With our own checkpoint there, an earlier attempt was stored and its answer lost.
            if error.facts["checkpoint"] != text:
                raise Conflict(
                    "Another import of this file is running. Run this one again when it has ended."
                ) from error
        return Source(source.name, source.offset + len(batch.table), checkpoint)

    def put_table(self, name: str, rows: pa.Table, hand_down: bool | None) -> dict[str, Any]:
        """Replace a reference table at once. With None, it is handed down if it was before."""
        path = stream_path(name).replace("/v1/streams/", "/v1/tables/", 1)
        params = {} if hand_down is None else {"hand_down": hand_down}
        headers = {"content-type": _ARROW}
        return dict(self._call("PUT", path, params=params, content=_packed(rows), headers=headers))

    def _source(self, stream: str, name: str) -> Source:
        answer = self._call("GET", f"{stream_path(stream)}/sources", params={"source": name})
        return Source.parse(name, answer["rows"], answer["checkpoint"])

    def _call(self, method: str, path: str, **options: Any) -> Any:
        for wait_s in self._waits_s:
            try:
                return self._client._request(method, path, **options).json()
            except Unavailable as error:
                self._sleep(max(wait_s, min(error.facts.get("retry_after_s", 0), 60)))
        return self._client._request(method, path, **options).json()


def _packed(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
