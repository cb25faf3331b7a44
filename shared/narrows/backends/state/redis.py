"""The scaled-out state store: one Redis hash for each kind, and one counter of versions."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import orjson
from redis import exceptions
from redis.asyncio import Redis, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from narrows.model.errors import Unavailable
from narrows.model.names import fold
from narrows.model.resources import Resource

DEADLINE_S = 5.0

log = logging.getLogger(__name__)

# The version is spliced in as text, since Lua's JSON codec would round large integers.
_PUT = """
local version = redis.call('INCR', KEYS[1])
local head = string.format('{"version":%d,', version)
redis.call('HSET', KEYS[2], ARGV[1], head .. string.sub(ARGV[2], 2))
return version
"""

_REMEDIES: list[tuple[type[Exception], str]] = [
    (exceptions.AuthenticationError, "Check redis_password, or the user in redis_url."),
    (exceptions.NoPermissionError, "Let this user read, write and run scripts on narrows:*."),
    (exceptions.ReadOnlyError, "Point redis_url at the primary."),
    (exceptions.OutOfMemoryError, "Raise its maxmemory."),
    (exceptions.ResponseError, "See its log."),
    (Exception, "Check that it runs, and that redis_url is right (with TLS, also tls_ca)."),
]


class _TlsConnection(SSLConnection):
    """redis-py's own context is built on the event loop, and always trusts the system's too."""

    def __init__(self, *, context: ssl.SSLContext, **options: Any) -> None:
        super().__init__(**options)
        self.ssl_context.context = context


class RedisStore:
    """A password in `url` goes before `password`. `rediss://` trusts `ca` alone, if given."""

    def __init__(
        self,
        url: str,
        site: str,
        *,
        password: str | None = None,
        ca: Path | None = None,
        part: str | None = None,
    ) -> None:
        """`part` keeps a service's keys apart from the manager's."""
        parts = urlsplit(url)
        self._address = parts.netloc.rpartition("@")[2] or parts.path
        self._prefix = f"narrows:{quote(fold(site), safe='')}" + (f":{part}" if part else "")
        tls: dict[str, Any] = {}
        if parts.scheme == "rediss":
            context = ssl.create_default_context(cafile=ca)
            tls = {"connection_class": _TlsConnection, "context": context}
        self._redis: Any = Redis.from_url(
            url,
            password=password,
            protocol=2,
            socket_timeout=None,
            # The one retry replaces a pooled connection that has died unnoticed.
            retry=Retry(NoBackoff(), 1, (exceptions.ConnectionError,)),
            **tls,
        )
        self._inspected = False
        # Calls keep their order, and a burst of them cannot exhaust the pool.
        self._turn = asyncio.Lock()

    async def resources(self, kind: str) -> list[Resource]:
        async with self._bounded():
            documents = await self._redis.hgetall(self._key(kind))
        return [self._parsed(kind, documents[name]) for name in sorted(documents)]

    async def resource(self, kind: str, name: str) -> Resource | None:
        async with self._bounded():
            document = await self._redis.hget(self._key(kind), fold(name))
        return None if document is None else self._parsed(kind, document)

    async def put(self, kind: str, name: str, spec: dict[str, Any]) -> Resource:
        document = orjson.dumps({"name": name, "spec": spec})
        keys = [f"{self._prefix}:version", self._key(kind)]
        async with self._bounded():
            version = await self._redis.eval(_PUT, len(keys), *keys, fold(name), document)
        return Resource(kind=kind, name=name, version=version, spec=spec)

    async def delete(self, kind: str, name: str) -> None:
        async with self._bounded():
            await self._redis.hdel(self._key(kind), fold(name))

    async def check(self) -> None:
        async with self._bounded():
            # It changes nothing, yet a replica or a full server refuses it as it would a put.
            await self._redis.set(f"{self._prefix}:absent", "", xx=True)

    async def close(self) -> None:
        with suppress(exceptions.RedisError, OSError):
            async with asyncio.timeout(DEADLINE_S):
                await self._redis.aclose()

    def _key(self, kind: str) -> str:
        return f"{self._prefix}:resources:{kind}"

    def _parsed(self, kind: str, document: bytes) -> Resource:
        try:
            return Resource(kind=kind, **orjson.loads(document))
        except (ValueError, TypeError) as error:
            raise self._foreign(self._key(kind)) from error

    def _foreign(self, key: str) -> Unavailable:
        return Unavailable(
            f"Redis at {self._address} holds something in {key} that narrows did not write. "
            "Remove it, or restore the key."
        )

    @asynccontextmanager
    async def _bounded(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(DEADLINE_S), self._turn:
                if not self._inspected:
                    await self._warn_of_risks()
                    self._inspected = True
                yield
        except (exceptions.RedisError, OSError) as error:
            if "WRONGTYPE" in str(error):
                raise self._foreign(f"{self._prefix}:*") from error
            cause = str(error).rstrip(". ") or f"no answer in {DEADLINE_S:g} s"
            remedy = next(remedy for kind, remedy in _REMEDIES if isinstance(error, kind))
            raise Unavailable(f"Cannot use Redis at {self._address}: {cause}. {remedy}") from error

    async def _warn_of_risks(self) -> None:
        info: dict[str, Any] = {}
        with suppress(exceptions.ResponseError):  # An operator may have forbidden either.
            info = await self._redis.info()
            info |= await self._redis.config_get("appendfsync")
        remedies = []
        if info.get("aof_enabled") == 0:
            remedies.append("appendonly yes")
        if info.get("appendfsync", "always") != "always":
            remedies.append("appendfsync always")
        # The volatile policies evict only keys that expire, and ours never do.
        if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
            remedies.append("maxmemory-policy noeviction")
        if remedies:
            log.warning(
                "Redis may lose this site's state",
                extra={"address": self._address, "remedy": f"Set {' and '.join(remedies)}."},
            )
