"""Asks the site's datastore, with the client's own token."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import httpx
import pyarrow as pa

from narrows.formats.ipc import ARROW_STREAM
from narrows.formats.problems import read_problem
from narrows.model.sources import in_a_sentence
from narrows.runtime.deadline import time_limit
from narrows.runtime.peers import Peers, reaching

_LONGEST_S = 3600


class Answer(NamedTuple):
    rows: pa.Table
    facts: Mapping[str, Any]
    """The other members of a query's answer."""

    def caveats(self) -> Iterator[str]:
        for site, until in self.facts.get("complete_until", {}).items():
            known = f" Its rows are complete until {until}." if until else ""
            yield f"Partial answer: the site {site} is missing.{known}"
        if as_of := self.facts.get("as_of"):
            yield f"The answer is as of {as_of}: replicas stood in for some sites."
        yield from (in_a_sentence(s) for s in self.facts.get("sources", ()) if s["use"] != "exact")


class Datastore:
    def __init__(self, peers: Peers, secret: bytes) -> None:
        self._peers = peers
        self._headers = {b"accept": ARROW_STREAM.encode()}
        if secret:
            self._headers[b"authorization"] = b"Bearer " + secret

    async def query(self, sql: str, **members: Any) -> Answer:
        """Cancelling this cancels the query at every site."""
        client, request = self._peers.client("datastore"), {"sql": sql, **members}
        with reaching("this site's datastore"):
            async with time_limit(_LONGEST_S):
                response = await client.post("/v1/query", json=request, headers=self._headers)
        if not response.is_success:
            raise read_problem(response.status_code, response.content)
        return await asyncio.to_thread(_answer, response)

    async def listing(self) -> pa.Table:
        """The streams and reference tables that the token may read."""
        return (await self.query("SHOW ALL TABLES")).rows


def _answer(response: httpx.Response) -> Answer:
    facts = {
        name.removeprefix("narrows-").replace("-", "_"): json.loads(value)
        for name, value in response.headers.items()
        if name.startswith("narrows-")
    }
    return Answer(pa.ipc.open_stream(response.content).read_all(), facts)
