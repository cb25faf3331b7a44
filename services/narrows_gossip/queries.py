"""A figure's standing query, over this site's own rows."""

import asyncio
import re
import time
from collections.abc import Callable

from pydantic import TypeAdapter, ValidationError

from narrows.algorithms.gossip import Reading
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.gossip import LARGEST, Figure, Value
from narrows.runtime.peers import Peers

_WITHIN_S, _MAX_RESULT_BYTES = 30, 65_536
_CONFIRM_AFTER_S = 60
"""A value that stays the same is told again so often, so that its age stays true."""
_NUMBER = re.compile(r'\w*INT(EGER)?|DOUBLE|FLOAT|DECIMAL\([0-9, ]+\)|"NULL"')
_VALUE = TypeAdapter[float](Value)


async def value_of(peers: Peers, sql: str) -> float | None:
    """None for NULL, for no row, and while a stream that it reads does not exist."""
    question = {"sql": sql, "here_only": True, "max_result_bytes": _MAX_RESULT_BYTES}
    try:
        response = await peers.request(
            "datastore", "/v1/query", method="POST", json=question, within_s=_WITHIN_S
        )
    except BadInput as error:
        if "stream" in error.facts:
            return None
        raise
    answer = response.json()
    types, rows = [column["type"] for column in answer["columns"]], answer["rows"]
    if len(rows) > 1 or not _NUMBER.fullmatch(", ".join(types)):
        raise BadInput(
            f"The query gives {len(rows)} rows of {', '.join(types)}. Have it give one number."
        )
    if not rows or rows[0][0] is None:
        return None
    try:
        return _VALUE.validate_python(float(rows[0][0]))
    except ValidationError:
        raise BadInput(
            f"The query gives {rows[0][0]}. Have it give a finite number of at most {LARGEST:g}."
        ) from None


class StandingQuery:
    """It runs from when it is made. While it fails, its last value stands, and ages."""

    def __init__(
        self, peers: Peers, on_change: Callable[[], None], spec: Figure, last: Reading | None
    ) -> None:
        self.reading = last
        self.fault: str | None = None
        self.spec, self._peers, self._on_change = spec, peers, on_change
        self._task = asyncio.create_task(self._keep_asking())

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep_asking(self) -> None:
        while True:
            try:
                self._note(await value_of(self._peers, self.spec.query or ""), time.time())
                self.fault = None
            except NarrowsError as error:
                self.fault = error.detail
            await asyncio.sleep(self.spec.every)

    def _note(self, value: float | None, now_s: float) -> None:
        last = self.reading
        if not (last and last.value == value and abs(now_s - last.at) < _CONFIRM_AFTER_S):
            self.reading = None if value is None else Reading(value, round(now_s, 1))
            self._on_change()
