"""Writers and readers, in threads. They speak plain HTTP, and record all that they see."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import count
from random import Random
from typing import Any

import httpx

from narrows_loadgen.faults import workload
from narrows_loadgen.faults.history import Answer, Finding, History, Query, Refusal, Write
from narrows_loadgen.faults.layout import APPEND

# Far longer than any freeze. A write that was given up could otherwise land after its successor.
_PATIENCE_S = 120
_WRITE_PAUSE_S = 0.6
_READ_PAUSE_S = 0.8
_RETRY_S = 0.5
_REPEATED_SHARE = 0.2
_REPEATED_KEYS = 10


class Clients:
    def __init__(
        self, urls: Mapping[str, str], seed: int, history: History, now_s: Callable[[], float]
    ) -> None:
        self._urls, self._seed, self._history, self._now_s = urls, seed, history, now_s
        self._http = httpx.Client(timeout=_PATIENCE_S, trust_env=False)
        self._threads = ThreadPoolExecutor(len(urls) * (len(workload.WRITERS) + 1), "client")
        self._running: list[Future[None]] = []
        self._finishing, self._abandoned = threading.Event(), threading.Event()
        self._served_s: dict[str, float] = {}

    def start_writers(self) -> None:
        for site in self._urls:
            for writer in workload.WRITERS:
                self._start(f"{site}/{writer}", self._keep_writing, site, writer)

    def start_readers(self) -> None:
        for site in self._urls:
            self._start(f"{site}/reader", self._keep_reading, site)

    def unserved_since(self, at_s: float) -> list[str]:
        """Those who have had no acknowledgement, or no whole answer, since then."""
        for client in self._running:
            if client.done():
                client.result()
        return [name for name, served_s in self._served_s.items() if served_s < at_s]

    def finish(self) -> None:
        """Let each complete what it has begun."""
        self._finishing.set()
        wait(self._running, _PATIENCE_S)

    def abandon(self) -> None:
        """Call this before the sites are killed, and `close` after."""
        self._finishing.set()
        self._abandoned.set()

    def close(self) -> None:
        self._threads.shutdown()
        self._http.close()

    def ask(self, query: Query) -> bool:
        """Whether it got a whole answer."""
        began_s = self._now_s()
        request = {"sql": workload.sql(query), "allow_partial": query.allow_partial}
        if (response := self._post(query.site, "/v1/query", json=request)) is None:
            return False
        ended_s, answer = self._now_s(), response.json()
        until = answer.get("complete_until", {})
        missing = {
            site: workload.ms_of(until[site]) if until.get(site) else None
            for site in answer["missing_sites"]
        }
        self._history.answers.append(Answer(query, began_s, ended_s, answer["rows"], missing))
        return not missing

    def _start(self, name: str, work: Callable[..., None], *arguments: str) -> None:
        self._served_s[name] = -1
        pick = Random(f"{self._seed}/{name}")
        self._running.append(self._threads.submit(work, name, pick, *arguments))

    def _keep_reading(self, name: str, pick: Random, site: str) -> None:
        while not self._finishing.wait(pick.uniform(0, 2 * _READ_PAUSE_S)):
            began_s = self._now_s()
            if self.ask(workload.question(pick, site, int(began_s * 1000))):
                self._served_s[name] = began_s

    def _keep_writing(self, name: str, pick: Random, site: str, writer: str) -> None:
        stream, most_rows = workload.WRITERS[writer]
        author = workload.Author(pick, stream, most_rows)
        # In a series stream, repeating any but the last write would rightly undo an overwrite.
        recent = deque[tuple[int, Write]](maxlen=_REPEATED_KEYS if stream == APPEND else 1)
        for number in count():
            if self._finishing.wait(pick.uniform(0, 2 * _WRITE_PAUSE_S)):
                return
            now_s = self._now_s()
            write = Write(site, stream, writer, author.rows(int(now_s * 1000)), now_s)
            self._history.writes.append(write)
            if not self._insist(number, write):
                return
            self._served_s[name] = write.acknowledged_s = self._now_s()
            recent.append((number, write))
            if pick.random() < _REPEATED_SHARE:  # As if its acknowledgement had been lost.
                self._insist(*pick.choice(recent))

    def _insist(self, number: int, write: Write) -> bool:
        path, headers = "/write?precision=ms", {}
        if write.stream == APPEND:
            path = f"/v1/streams/{APPEND}/rows?precision=ms&identity=append&tags=writer"
            headers = {"content-type": "application/json", "idempotency-key": str(number)}
        content = workload.body(write.stream, write.writer, write.rows)
        while not self._abandoned.is_set():
            write.attempts += 1
            if self._post(write.site, path, content=content, headers=headers):
                return True
            time.sleep(_RETRY_S)
        return False

    def _post(self, site: str, path: str, **options: Any) -> httpx.Response | None:
        try:
            response = self._http.post(self._urls[site] + path, **options)
        except httpx.TransportError as error:
            if isinstance(error, httpx.TimeoutException):
                hang = f"{site} did not answer {path} in {_PATIENCE_S} s."
                self._history.incidents.append(Finding("stuck", self._now_s(), hang))
            status, detail = 0, repr(error)
        else:
            if response.is_success:
                return response
            status, detail = response.status_code, f"{path}: {response.text}"
        self._history.refusals.append(Refusal(site, self._now_s(), status, detail))
        return None
