"""Flink's REST API, as far as a site uses it."""

import asyncio
import io
import json
import re
import zipfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import httpx

from narrows.backends.http import HttpClient
from narrows.model.errors import Unavailable
from narrows.runtime.settings import Settings
from narrows.runtime.tls import trusting

PROTOCOL = 1
"""Job.java has the same."""

_CALL_S, _SUBMIT_S, _LINGER_S, _POLL_S = 15, 120, 10, 0.2
_MANIFEST = "Manifest-Version: 1.0\nMain-Class: narrows.flink.Job\n"
_NO_JOB = "No jobs included in application"
_FOLDER = "execution.checkpointing.dir"
_NOT_INSTALLED = (
    "Flink lacks narrows-flink.jar or the Kafka connector. Add them to the folder lib of each of "
    "its nodes with deploy/flink/install.sh, and restart those."
)


class Listed(NamedTuple):
    id: str
    name: str
    state: str
    is_working: bool
    """Whether all its tasks run."""


class Cluster:
    """Each call raises Unavailable with the cause."""

    def __init__(self, http: HttpClient) -> None:
        self._http, self._address = http, http.base_url.netloc.decode()

    @classmethod
    @asynccontextmanager
    async def of(cls, settings: Settings) -> AsyncIterator["Cluster"]:
        verify = await asyncio.to_thread(trusting, settings.tls_ca)
        url = str(settings.flink_url)
        async with HttpClient(base_url=url, verify=verify, trust_env=False) as http:
            yield cls(http)

    async def jobs(self, word: str) -> list[Listed]:
        """Those that have not ended and have this word in their name, the oldest first."""
        overview = await self._call("GET", "jobs/overview")
        with self._expecting_flink():
            return [
                Listed(
                    one["jid"], one["name"], one["state"], 0 < tasks["running"] == tasks["total"]
                )
                for one in sorted(overview["jobs"], key=lambda one: one["start-time"])
                if word in one["name"].split() and (tasks := one["tasks"])
                if one["state"] not in ("FINISHED", "CANCELED", "FAILED")
            ]

    async def run(self, order: Mapping[str, Any], job_id: str | None = None) -> None:
        """Has Job.java carry out an order. Without `job_id`, that makes no job."""
        jar = "narrows.jar", await asyncio.to_thread(_jar, order), "application/x-java-archive"
        uploaded = await self._call("POST", "jars/upload", files={"jarfile": jar})
        path = f"jars/{uploaded['filename'].rpartition('/')[2]}"
        asking = self._call("POST", f"{path}/run", _SUBMIT_S, json={"jobId": job_id})
        try:
            await asyncio.shield(answer := asyncio.create_task(asking))
        except Unavailable as error:
            if job_id or _NO_JOB not in error.detail:
                raise
        finally:
            # Whoever ends this pipeline's jobs next has to find this one.
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_LINGER_S):
                    await asyncio.gather(answer, return_exceptions=True)
                    await self._call("DELETE", path)

    async def checkpoints(self) -> str:
        """The folder that has one for each pipeline."""
        settings = await self._call("GET", "jobmanager/config")
        with self._expecting_flink():
            if folder := {one["key"]: one["value"] for one in settings}.get(_FOLDER):
                return str(folder).rstrip("/")
        raise Unavailable(f"Set Flink's {_FOLDER} to a folder that all its nodes share.")

    async def stop(self, job_id: str, folder: str) -> str:
        """With a savepoint in a pipeline's folder. Returns its path."""
        wish = {"drain": False, "targetDirectory": f"{await self.checkpoints()}/{folder}"}
        asked = await self._call("POST", f"jobs/{job_id}/stop", json=wish)
        path = f"jobs/{job_id}/savepoints/{asked['request-id']}"
        outcome = None
        while not outcome:
            await asyncio.sleep(_POLL_S)
            outcome = (await self._call("GET", path)).get("operation")
        if not outcome.get("location"):
            why = _cause(outcome["failure-cause"]["stack-trace"])
            raise Unavailable(f"Flink has made no savepoint: {why}")
        return str(outcome["location"])

    async def cancel(self, job_id: str) -> None:
        await self._call("PATCH", f"jobs/{job_id}")

    async def why_idle(self, job_id: str, slots: int) -> str:
        """Of a job whose tasks do not all run."""
        overview = await self._call("GET", "overview")
        if overview["slots-total"] < slots:
            has = overview["slots-total"]
            return f"It needs {slots} of Flink's slots, and there are {has}. Add a TaskManager."
        found = await self._call("GET", f"jobs/{job_id}/exceptions", params={"maxExceptions": 1})
        for failure in found["exceptionHistory"]["entries"]:
            return f"Flink is restarting its job, after: {_cause(failure['stacktrace'])}"
        return f"Its job waits to start, in {slots} of Flink's slots. Check that so many are free."

    @contextmanager
    def _expecting_flink(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError) as error:
            raise Unavailable(
                f"{self._address} is not Flink's REST API. Check flink_url."
            ) from error

    async def _call(self, method: str, path: str, within_s: float = _CALL_S, **given: Any) -> Any:
        try:
            answer = await self._http.request(method, path, timeout=within_s, **given)
            body = answer.json()
        except (httpx.HTTPError, ValueError) as error:
            raise Unavailable(
                f"Cannot use Flink at {self._address}: {type(error).__name__}. Check that it runs, "
                "and that flink_url is its REST address."
            ) from error
        if not answer.is_success:
            told = "\n".join(map(str, body.get("errors", ()))) if isinstance(body, dict) else ""
            if re.search("ClassNotFoundException|NoClassDefFoundError", told):
                raise Unavailable(_NOT_INSTALLED)
            why = _cause(told) or f"status {answer.status_code}. Check flink_url."
            raise Unavailable(f"Flink at {self._address} refuses {path.partition('/')[0]}: {why}")
        return body


def _jar(order: Mapping[str, Any]) -> bytes:
    """The classes are on the cluster, so it has none."""
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as jar:
        jar.writestr("META-INF/MANIFEST.MF", _MANIFEST)
        jar.writestr("narrows.json", json.dumps({"protocol": PROTOCOL, **order}))
    return content.getvalue()


def _cause(trace: str) -> str:
    """The root of a Java stack trace."""
    line = trace.rpartition("Caused by: ")[2].partition("\n")[0]
    return re.sub(r"^([\w$]+\.)+", "", line)[:500]
