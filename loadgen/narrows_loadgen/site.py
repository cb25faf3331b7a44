"""One site of a fleet, as one `narrows serve` process or as one for each service."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import pyarrow as pa

from narrows.client import Client, stream_path
from narrows.formats.problems import read_problem
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import Sites
from narrows.model.tokens import Scope, Token, hashed, new_secret
from narrows.runtime.tls import trusting
from narrows_loadgen.ports import Port
from narrows_loadgen.processes import Process, Start, wait_until
from narrows_loadgen.wire import Wire

SERVICES = ("datastore", "broker", "manager")

_WAIT_S = 90
_LOG_TAIL = 4000
_REQUEST_BYTES = 8 * 2**20
_ARROW = "application/vnd.apache.arrow.stream"


@dataclass
class _Server:
    services: str | None
    folder: Path
    log: Path
    port: Port
    process: Process | None = None

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.running


class Site:
    """Made by `Fleet.start`. Its ports and folders stay the same across restarts."""

    def __init__(
        self,
        name: str,
        folder: Path,
        parent: "Site | Wire | str | None",
        split: bool | Sequence[str],
        settings: dict[str, Any],
        disk: Path,
        env: Mapping[str, str],
        start: Start | None = None,
    ) -> None:
        self.name = name
        self.parent = parent
        self.above: Site | None = None
        """The fleet's site behind `parent`, if there is one."""
        self.below: list[Site] = []
        self._settings = settings
        self._env = env
        self._start = start
        self._apart = SERVICES if split is True else tuple(split or ())
        self._servers = [
            _Server(part, disk / (part or "data"), folder / f"{part or 'site'}.log", Port())
            for part in self._apart or [None]
        ]
        self.url = self.url_of("datastore")
        token, ca = settings.get("token"), settings.get("tls_ca")
        self.client = Client(self.url, token or "", ca=ca or "", retry_s=0)
        """It makes one attempt at each call, so that no failure is hidden."""
        self.http = httpx.Client(
            headers={b"authorization": f"Bearer {token}".encode()} if token else {},
            timeout=_WAIT_S,
            verify=trusting(ca),
            trust_env=False,
        )
        """For routes that `client` lacks. It presents the site's token."""

    def url_of(self, service: str) -> str:
        scheme = "https" if self._settings.get("tls_cert") else "http"
        return f"{scheme}://{self._server(service).port.address}"

    def folder_of(self, service: str) -> Path:
        """The `--data` folder of the process that runs `service`."""
        return self._server(service).folder

    def pid_of(self, service: str) -> int:
        process = self._server(service).process
        assert process, "Fleet.start launches every process"
        return process.pid

    def links(self) -> Sites:
        """What this site's broker knows of its links."""
        answer = self.http.get(f"{self.url_of('broker')}/v1/sites")
        return Sites.model_validate_json(answer.raise_for_status().content)

    def create_token(self, name: str, *scopes: Scope, **limits: Any) -> str:
        """Replaces any of that name. `limits` are `streams` or `site`."""
        secret = new_secret()
        spec = Token(sha256=hashed(secret.encode()), scopes=scopes, **limits)
        url = f"{self.url_of('manager')}/v1/resources/token/{quote(name, safe='')}"
        self.http.put(url, json=spec.model_dump()).raise_for_status()
        return secret

    def query_table(self, sql: str) -> pa.Table:
        """The answer with its exact types, which JSON does not keep."""
        answer = self._post("/v1/query", json={"sql": sql}, headers={"accept": _ARROW})
        return pa.ipc.open_stream(answer).read_all()

    def append_table(self, stream: str, table: pa.Table, tags: Sequence[str] = ()) -> None:
        """Write as Arrow, in as many requests as its size calls for."""
        requests = table.nbytes // _REQUEST_BYTES + 1
        for batch in table.combine_chunks().to_batches(table.num_rows // requests + 1):
            body = pa.BufferOutputStream()
            with pa.ipc.new_stream(body, batch.schema) as writer:
                writer.write(batch)
            self._post(
                f"{stream_path(stream)}/rows",
                content=body.getvalue().to_pybytes(),
                params={"identity": "append", "tags": list(tags)},
                headers={"content-type": _ARROW},
            )

    def log(self) -> str:
        """What its processes have written, over all restarts."""
        return "".join(server.log.read_text(errors="replace") for server in self._servers)

    def kill(self, service: str | None = None) -> None:
        """SIGKILL the process that runs `service`, or all of them."""
        for server in [self._server(service)] if service else self._servers:
            if server.process:
                server.process.kill()

    def stop(self) -> None:
        """SIGTERM, and wait for the end."""
        processes = [server.process for server in self._servers if server.process]
        for process in processes:
            process.ask_to_stop()
        for process in processes:
            process.await_stop()

    def exit_codes(self) -> list[int | None]:
        return [server.process.exit_code for server in self._servers if server.process]

    def restart(self, *, wait: bool = True, **settings: Any) -> None:
        """Start whatever is not running, with `settings` laid over the earlier ones."""
        self._settings |= settings
        for server in self._servers:
            if not server.running:
                server.process = self._launch(server)
        if wait:
            self.wait()

    def wait(self) -> None:
        """Until it is ready and its links, up and down, are known to every running ancestor.

        A link is not awaited if its other end is stopped, is no site of the fleet, or lies behind
        a Wire that is cut or stalled. Raises NarrowsError, with the log, if a process has ended.
        """
        self.wait_ready()
        self._wait_linked()

    def wait_ready(self) -> None:
        """Until it answers /readyz, whatever its links do."""
        wait_until(self._ready, _WAIT_S, lambda: self._failure("is not ready"))

    def close(self) -> None:
        self.kill()
        self.client.close()
        self.http.close()
        for server in self._servers:
            server.port.close()

    def _server(self, service: str) -> _Server:
        return self._servers[self._apart.index(service) if self._apart else 0]

    def _post(self, path: str, **options: Any) -> bytes:
        try:
            answer = self.http.post(self.url + path, **options)
        except httpx.TransportError as error:
            raise Unavailable(self._failure(f"does not answer ({error!r})")) from error
        if not answer.is_success:
            raise read_problem(answer.status_code, answer.content)
        return answer.content

    def _launch(self, server: _Server) -> Process:
        settings = {"parent": parent_url(self.parent)} | self._settings
        if server.services:
            settings |= {f"{service}_url": self.url_of(service) for service in self._apart}
            settings["services"] = server.services
        env = {k: v for k, v in os.environ.items() if not k.upper().startswith("NARROWS_")}
        env |= {f"NARROWS_{k.upper()}": str(v) for k, v in settings.items() if v is not None}
        env |= self._env
        flags = [
            f"--site={self.name}",
            f"--data={server.folder}",
            f"--listen={server.port.address}",
        ]
        start = self._start or Process
        return start([sys.executable, "-m", "narrows", "serve", *flags], server.log, env)

    def _ready(self) -> bool:
        for server in self._servers:
            if server.process and not server.running:
                raise NarrowsError(self._failure(f"ended with code {server.process.exit_code}"))
            try:
                self.http.get(
                    f"{self.url_of(server.services or 'datastore')}/readyz"
                ).raise_for_status()
            except httpx.HTTPError:
                return False
        return True

    def _wait_linked(self) -> None:
        wait_until(self._linked, _WAIT_S, lambda: self._failure("has no link to its parent"))
        for child in self.below:
            if child._can_link():
                child._wait_linked()

    def _can_link(self) -> bool:
        if self.above is None or self.parent is None:
            return False
        if isinstance(self.parent, Wire) and not self.parent.passable:
            return False
        return self._server("broker").running and self.above._server("broker").running

    def _linked(self) -> bool:
        site = self
        try:
            while site.above and site._can_link():
                # After a crash, one end may still believe in the old link.
                uplink = site.links().uplink
                seen = {below.name for below in site.above.links().sites if below.connected}
                if not (uplink and uplink.connected and self.name in seen):
                    return False
                site = site.above
        except httpx.HTTPError:
            return False
        return True

    def _failure(self, what: str) -> str:
        return f"The site {self.name!r} {what}. Its log ends:\n{self.log()[-_LOG_TAIL:]}"


def parent_url(parent: Site | Wire | str | None) -> str | None:
    if isinstance(parent, Site):
        return parent.url_of("broker")
    return parent.url if isinstance(parent, Wire) else parent
