"""One run of an export: it plans or resumes, fetches the slices that are left, and publishes."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx

from narrows.algorithms.slicing import Slicer
from narrows.client import Client
from narrows.exporter.folder import AFRESH, Folder, State
from narrows.exporter.outputs import form_of, output_for
from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.errors import BadInput, Conflict, NarrowsError, TooCostly, Unavailable
from narrows.model.exports import SLICE_WITHIN_S, ExportPlan, Slice
from narrows.model.sources import Source, combined

# A site refuses to send a larger slice, which is then split.
_MAX_SLICE_BYTES = 32 * 2**20
# A slice that a lost link has cost this much is split too, so that a flaky link gets on.
_MAX_WASTED_BYTES = 16 * 1024
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 60.0
_ALL_TIME = Slice(first=MIN_TIME_US, last=MAX_TIME_US)


@dataclass(frozen=True)
class Options:
    allow_partial: bool = False
    max_link_bytes: int | None = None
    wait_s: float = 0
    overwrite: bool = False
    restart: bool = False


class PastCap(NarrowsError):
    """The next slice would take the export past its `max_link_bytes`."""


class Export:
    """Making one writes nothing. Claim the folder first if it is to `run`."""

    def __init__(self, client: Client, url: str, sql: str, out: Path, options: Options) -> None:
        self._client, self._out, self._options = client, out, options
        self._folder, self._form = Folder(out), form_of(out)
        saved = None if options.restart else self._folder.load()
        if saved:
            self._check_resumable(saved, url, sql)
        if not (saved and self._folder.is_published(saved)):
            self._check_free()
        self.is_resumed = saved is not None
        self.state = saved or State(url=url, sql=sql, plan=self._plan(sql))
        plan = self.state.plan
        self._output = output_for(self._form, plan.head)
        now = (plan.basis.now - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
        self._slicer = plan.slicing and Slicer(plan.spans, now, plan.slicing, self.state.place)
        self._lacks_a_site = bool(plan.missing_sites)

    @property
    def share_done(self) -> float:
        return self._slicer.share_done if self._slicer else min(1, self.state.slices)

    def run(self, on_slice: Callable[[], None], on_wait: Callable[[Unavailable], None]) -> None:
        state, folder = self.state, self._folder
        if not self.is_resumed:
            folder.discard()
            folder.save(state, self._output.opening())
        if not folder.is_published(state):
            while self._next():
                self._fetch_patiently(on_wait)
                on_slice()
            folder.finish(state, self._output)
            self._check_free()
            folder.publish(state)
        folder.discard()

    def _check_resumable(self, saved: State, url: str, sql: str) -> None:
        if (saved.url, saved.sql) != (url, sql):
            raise BadInput(
                f"{self._folder.path} holds another unfinished export, from {saved.url}: "
                f"{saved.sql[:300]}. Run that one again, or choose another file. {AFRESH}"
            )
        if saved.missing and not self._options.allow_partial:
            raise BadInput(
                f"What was fetched lacks rows of {', '.join(sorted(saved.missing))}. Give "
                f"--allow-partial to go on with it. {AFRESH}"
            )

    def _check_free(self) -> None:
        if self._out.is_dir():
            raise BadInput(f"{self._out} is a folder. Give the name of a file.")
        if self._out.exists() and not self._options.overwrite:
            raise BadInput(f"{self._out} exists. Choose another name, or give --overwrite.")

    def _plan(self, sql: str) -> ExportPlan:
        body = {"sql": sql, "format": self._form, "allow_partial": self._options.allow_partial}
        return ExportPlan.model_validate_json(self._post("plan", body).content)

    def _next(self) -> Slice | None:
        if self._slicer:
            return self._slicer.next()
        return None if self.state.slices else _ALL_TIME

    def _fetch_patiently(self, on_wait: Callable[[Unavailable], None]) -> None:
        """A site that goes missing is waited for, even if the export may do without it."""
        options, pause_s, deadline = self._options, _FIRST_PAUSE_S, None
        while True:
            try:
                return self._fetch(partial=options.allow_partial and self._lacks_a_site)
            except Unavailable as error:
                if deadline is None and options.wait_s:
                    on_wait(error)
                deadline = deadline or time.monotonic() + options.wait_s
                if (left_s := deadline - time.monotonic()) > 0:
                    time.sleep(min(pause_s, left_s))
                    pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                elif options.allow_partial and not self._lacks_a_site:
                    self._lacks_a_site = True
                else:
                    raise

    def _fetch(self, *, partial: bool) -> None:
        """Fetch the next slice, or split it."""
        state, slicer, cap = self.state, self._slicer, self._options.max_link_bytes
        wanted, can_split = self._next(), bool(slicer and slicer.can_split)
        assert wanted
        if (left := None if cap is None else cap - state.link_bytes) is not None and left <= 0:
            raise PastCap("")
        body = {
            "sql": state.sql,
            "format": self._form,
            "basis": state.plan.basis.model_dump(mode="json"),
            "slice": wanted.model_dump() if slicer else None,
            "allow_partial": partial,
            "max_result_bytes": _MAX_SLICE_BYTES if can_split else None,
            "max_link_bytes": left,
        }
        started = time.monotonic()
        try:
            answer = self._post("slice", body)
            content, rows = self._output.spooled(answer.content)
        except Conflict as error:
            raise Conflict(f"{error.detail} {AFRESH}") from error
        except (TooCostly, Unavailable) as error:
            state.link_bytes += (wasted := error.facts.get("link_bytes", 0))
            is_past_cap = left is not None and error.facts.get("needed_bytes", 0) > left
            is_large = isinstance(error, TooCostly) or wasted > _MAX_WASTED_BYTES
            if slicer and can_split and is_large and not is_past_cap:
                slicer.split()
            self._folder.save(state)
            if is_past_cap:
                raise PastCap("") from error
            if isinstance(error, Unavailable) or not can_split:
                raise
            return
        if slicer:
            slicer.done(len(answer.content), time.monotonic() - started)
        self._note(wanted, answer, rows)
        self._folder.save(state, content)

    def _note(self, done: Slice, answer: httpx.Response, rows: int) -> None:
        state, stats = self.state, json.loads(answer.headers["narrows-stats"])
        state.slices += 1
        state.rows += rows
        state.link_bytes += stats["link_bytes"]
        shown = json.loads(answer.headers.get("narrows-sources", "[]"))
        state.sources = combined([*state.sources, *map(Source.from_shown, shown)])
        missing = json.loads(answer.headers["narrows-missing-sites"])
        self._lacks_a_site = bool(missing)
        for site in missing:
            first, last = state.missing.get(site, (done.first, done.last))
            state.missing[site] = min(first, done.first), max(last, done.last)

    def _post(self, step: str, body: dict[str, Any]) -> httpx.Response:
        timeout = httpx.Timeout(SLICE_WITHIN_S + 60, connect=10)
        return self._client._request(
            "POST", f"/v1/export/{step}", content=json.dumps(body), timeout=timeout
        )
