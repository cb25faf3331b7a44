"""One Docker engine, as far as workers need it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from narrows.model.errors import BadInput, Unavailable
from narrows_analytics.elastic.child import OUT_OF_MEMORY, cause_of
from narrows_analytics.elastic.group import VARIABLE, Orders

if TYPE_CHECKING:
    from docker import APIClient

log = logging.getLogger(__name__)

T = TypeVar("T")

OWNER = "narrows.owner"
"""The label by which a site knows its containers."""

_WITHIN_S, _LEAVE_WITHIN_S = 30, 3
_LEFT_ALONE_S = 15
"""After a call that got no answer, so that each step of clearing up does not wait as long."""
_MEMBER_BYTES, _TMP_BYTES, _MAX_PIDS = 192 * 2**20, 64 * 2**20, 512
_PROGRAM = ["python", "-P", "-m", "narrows_analytics.elastic.member"]
_SIGNALLED, _LINES = 128, 30


class Engine:
    """Making one does no I/O. A call raises Unavailable if the engine fails at it."""

    def __init__(self, address: str, owner: str) -> None:
        self.name, self._owner = address, owner
        # An engine that hangs must not use up the site's threads.
        self._threads = ThreadPoolExecutor(4, "docker")
        self._client: APIClient | None = None
        self._hung_at = -math.inf

    async def start(self, name: str, orders: Orders, labels: Mapping[str, str], net: str) -> None:
        """Raises BadInput if the image is not there, or cannot run a worker."""
        image, memory_bytes = orders.job.image or "", orders.job.memory_bytes + _MEMBER_BYTES

        def start(client: "APIClient") -> None:
            from docker.errors import APIError, ImageNotFound
            from docker.types import LogConfig

            limits = client.create_host_config(
                network_mode=net,
                mem_limit=memory_bytes,
                memswap_limit=memory_bytes,
                pids_limit=_MAX_PIDS,
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                read_only=True,
                tmpfs={"/tmp": f"size={_TMP_BYTES},mode=1777"},
                log_config=LogConfig(type="json-file", config={"max-size": "1m"}),
            )
            try:
                client.create_container(
                    image,
                    name=name,
                    entrypoint=_PROGRAM,
                    environment={VARIABLE: orders.model_dump_json()},
                    labels={**labels, OWNER: self._owner},
                    healthcheck={"test": ["NONE"]},
                    host_config=limits,
                    use_config_proxy=False,
                )
                client.start(name)
            except ImageNotFound:
                raise BadInput(
                    f"The engine {self.name} has no image {image!r}. Pull or load it there."
                ) from None
            except APIError as error:
                if error.status_code != BadInput.status:
                    raise
                raise BadInput(
                    f"The image {image!r} cannot run a worker: {error.explanation}. It needs "
                    "`python` on its PATH, with narrows installed."
                ) from error

        await self._call(start)

    async def ending(self, name: str) -> str | None:
        """Why it has ended, if it has."""

        def ending(client: "APIClient") -> str | None:
            from docker.errors import APIError

            try:
                if (state := client.inspect_container(name)["State"])["Running"]:
                    return None
                said = client.logs(name, stdout=False, tail=_LINES).decode(errors="replace")
            except APIError as error:
                if error.is_client_error():
                    return "Its container was removed."
                raise
            code = OUT_OF_MEMORY if state["OOMKilled"] else state["ExitCode"]
            cause = cause_of(_SIGNALLED - code if code > _SIGNALLED else code)
            return " ".join([cause, *(line[:500] for line in said.strip().splitlines()[-1:])])

        return await self._call(ending)

    async def last_line(self, name: str) -> bytes:
        printed = await self._call(lambda client: client.logs(name, stderr=False))
        return printed.strip().rpartition(b"\n")[2]

    async def log_last_words(self, name: str) -> None:
        """They would go with the container."""
        with suppress(Unavailable):
            said = await self._call(lambda client: client.logs(name, stdout=False, tail=_LINES))
            if text := said[-4000:].decode(errors="replace").strip():
                log.warning("The container %s has ended with: %s", name, text)

    async def remove(self, name: str, *, gently: bool = False) -> None:
        """`gently` gives it time to leave its group, which then need not wait for it."""

        def remove(client: "APIClient") -> None:
            from docker.errors import APIError

            try:
                if gently:
                    client.stop(name, timeout=_LEAVE_WITHIN_S)
                client.remove_container(name, v=True, force=True)
            except APIError as error:
                if not error.is_client_error():  # It is gone, or going.
                    raise

        await self._call(remove)

    async def sweep(self, live: Collection[str]) -> None:
        """Removes the site's containers, but for those with these names."""
        mine = {"label": f"{OWNER}={self._owner}"}
        for one in await self._call(lambda client: client.containers(all=True, filters=mine)):
            if not any(name.removeprefix("/") in live for name in one["Names"]):
                await self.remove(one["Id"])

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        if self._client:
            self._client.close()

    async def _call(self, work: Callable[["APIClient"], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(self._blocking, work))

    def _blocking(self, work: Callable[["APIClient"], T]) -> T:
        try:
            from docker import APIClient
            from docker.errors import APIError, DockerException
        except ImportError:
            raise BadInput("Containers need the Docker SDK. Install narrows[docker].") from None
        if (began := time.monotonic()) - self._hung_at < _LEFT_ALONE_S:
            raise self._unreachable()
        try:
            self._client = self._client or APIClient(self.name, "auto", _WITHIN_S)
            return work(self._client)
        except APIError as error:
            raise Unavailable(f"The engine {self.name} refuses: {error.explanation}.") from error
        except (DockerException, OSError) as error:
            if time.monotonic() - began > _WITHIN_S / 2:
                self._hung_at = time.monotonic()
            raise self._unreachable() from error

    def _unreachable(self) -> Unavailable:
        return Unavailable(
            f"Cannot reach the engine {self.name}. Check that it runs, that this user may use it, "
            "and docker_hosts."
        )
