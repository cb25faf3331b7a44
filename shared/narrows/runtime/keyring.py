"""The tokens that a process knows, and what each grants."""

import asyncio
import hmac
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from narrows.model.errors import BadInput, Forbidden, Unauthorized, Unavailable
from narrows.model.names import fold
from narrows.model.resources import TOKEN
from narrows.model.tokens import Scope, Token, hashed
from narrows.runtime.health import Health
from narrows.runtime.resources import Consumer, ResourceCache
from narrows.runtime.settings import Settings
from narrows.runtime.tasks import Signal

_FIRST_COPY_WITHIN_S = 2


@dataclass(frozen=True)
class Grant:
    name: str
    """In words, for messages."""
    scopes: frozenset[Scope]
    streams: frozenset[str] | None = None
    """Folded."""
    site: str | None = None
    internal: bool = False
    sha256: str | None = field(default=None, repr=False)
    """Of a token that can be revoked."""
    token_name: str | None = None
    token: Token | None = field(default=None, repr=False)

    def covers(self, stream: str) -> bool:
        return self.streams is None or fold(stream) in self.streams

    def check(self, stream: str) -> None:
        if not self.covers(stream):
            raise Forbidden(
                f"The stream {stream!r} is not among those of {self.name}. Use another token.",
                stream=stream,
            )


_ADMIN = frozenset[Scope]({"admin", "read", "write", "control"})
_ANYONE = Grant("anyone", frozenset(get_args(Scope)), internal=True)
_ROOT = Grant("the root token", _ADMIN)
_PEER = Grant("the peer token", frozenset({"peer"}))
_SERVICE = Grant("a service", frozenset({"read", "write"}), internal=True)


def service_secret(settings: Settings) -> str | None:
    """What a site's services show each other, so that the root token itself never travels."""
    if settings.token is None:
        return None
    return hmac.digest(settings.token.get_secret_value().encode(), b"service", "sha256").hex()


class Keyring:
    """Works from its copy while the manager is down. Making one may block."""

    def __init__(self, consumer: Consumer, folders: Sequence[Path], health: Health) -> None:
        root, service = consumer.settings.token, service_secret(consumer.settings)
        self.guarded = root is not None
        self.changed = Signal()
        self._fixed: dict[str, Grant] = {}
        if peer := consumer.settings.peer_token:
            self._fixed[hashed(peer.get_secret_value().encode())] = _PEER
        self._stranger = replace(_ANYONE, scopes=_ANYONE.scopes - {"peer"}) if peer else _ANYONE
        if root and service:
            self._fixed[hashed(root.get_secret_value().encode())] = _ROOT
            self._fixed[hashed(service.encode())] = _SERVICE
        self._grants: dict[str, Grant] = {}
        self._has_manager = consumer.peers.has("manager")
        self._tokens = ResourceCache(consumer, TOKEN, Token, self._index, folders)
        self._index()
        if self._tokens.specs and not self.guarded:
            raise BadInput(
                "This site has tokens, but the setting token is missing, which would open it to "
                "anyone. Set NARROWS_TOKEN. To open the site, revoke every token first."
            )
        for name, token in self._tokens.specs.items():
            if self._fixed.get(token.sha256, _PEER) is not _PEER:
                raise BadInput(
                    f"The setting token holds the token {name!r}, which would become the root "
                    "token. Unset NARROWS_TOKEN if it was meant for another command."
                )
        if self._tokens.specs and not self._has_manager:
            health.report(
                "manager",
                "This process has tokens but no manager, so it never learns of one that is made "
                "or revoked. Set manager_url.",
            )

    async def follow(self) -> None:
        if self.guarded:
            await self._tokens.follow()

    async def identify(self, secret: bytes) -> Grant:
        # Comparing hashes leaks nothing about a secret, however long it takes.
        sha256 = hashed(secret)
        if not self.guarded:
            return self._fixed.get(sha256, self._stranger)
        unsure = secret and self._has_manager and sha256 not in self._fixed
        if unsure and not self._tokens.asked.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._tokens.asked.wait(), _FIRST_COPY_WITHIN_S)
            self._tokens.asked.set()
        if grant := self._grants.get(sha256):
            return grant
        # Some writers drop their rows on a 401, and the token may be newer than the copy.
        if unsure and not self._tokens.confirmed:
            raise Unavailable("This service has yet to get the site's tokens. Start the manager.")
        raise Unauthorized("The token is missing or wrong. Send `Authorization: Bearer TOKEN`.")

    def still_grants(self, grant: Grant) -> bool:
        return grant.sha256 is None or self._grants.get(grant.sha256) == grant

    def token(self, name: str) -> Token | None:
        return self._tokens.specs.get(name)

    def has_link_token(self, site: str) -> bool:
        return any(grant.site and fold(grant.site) == fold(site) for grant in self._grants.values())

    def _index(self) -> None:
        made = {token.sha256: _grant(name, token) for name, token in self._tokens.specs.items()}
        self._grants = made | self._fixed
        self.changed.notify()


def _grant(name: str, token: Token) -> Grant:
    return Grant(
        f"the token {name!r}",
        _ADMIN if "admin" in token.scopes else frozenset(token.scopes),
        streams=None if token.streams is None else frozenset(map(fold, token.streams)),
        site=token.site,
        sha256=token.sha256,
        token_name=name,
        token=token,
    )
