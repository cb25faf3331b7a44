"""The tokens that a process knows, and what each grants."""

import hmac
from dataclasses import dataclass, field
from typing import get_args

from narrows.model.errors import BadInput, Forbidden, Unauthorized, Unavailable
from narrows.model.names import fold
from narrows.model.resources import TOKEN
from narrows.model.tokens import Scope, Token, hashed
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

    def covers(self, stream: str) -> bool:
        return self.streams is None or fold(stream) in self.streams

    def check(self, stream: str) -> None:
        if not self.covers(stream):
            raise Forbidden(
                f"The stream {stream!r} is not among those of {self.name}. Use another token."
            )


_ADMIN = frozenset[Scope]({"admin", "read", "write"})
_ANYONE = Grant("anyone", frozenset(get_args(Scope)), internal=True)
_ROOT = Grant("the root token", _ADMIN)
_SERVICE = Grant("a service", frozenset({"read"}), internal=True)


def service_secret(settings: Settings) -> str | None:
    """What a site's services show each other, so that the root token itself never travels."""
    if settings.token is None:
        return None
    return hmac.digest(settings.token.get_secret_value().encode(), b"service", "sha256").hex()


class Keyring:
    """Works from its copy while the manager is down. Making one may block."""

    def __init__(self, consumer: Consumer) -> None:
        root, service = consumer.settings.token, service_secret(consumer.settings)
        self.guarded = root is not None
        self.changed = Signal()
        self._fixed: dict[str, Grant] = {}
        if root and service:
            self._fixed[hashed(root.get_secret_value().encode())] = _ROOT
            self._fixed[hashed(service.encode())] = _SERVICE
        self._grants: dict[str, Grant] = {}
        self._has_manager = consumer.peers.has("manager")
        self._tokens = ResourceCache(consumer, TOKEN, Token, self._index)
        self._index()
        if self._tokens.specs and not self.guarded:
            raise BadInput(
                "This site has tokens, but the setting token is missing, which would open it to "
                "anyone. Set NARROWS_TOKEN. To open the site, revoke every token first."
            )

    async def follow(self) -> None:
        if self.guarded:
            await self._tokens.follow()

    async def identify(self, secret: bytes) -> Grant:
        if not self.guarded:
            return _ANYONE
        # Comparing hashes leaks nothing about a secret, however long it takes.
        sha256 = hashed(secret)
        # Some writers drop their rows on a 401, so none is given before the tokens are known.
        if secret and sha256 not in self._grants and self._has_manager and not await self._known():
            raise Unavailable("This service has yet to get the site's tokens. Start the manager.")
        if grant := self._grants.get(sha256):
            return grant
        raise Unauthorized("The token is missing or wrong. Send `Authorization: Bearer TOKEN`.")

    def still_grants(self, grant: Grant) -> bool:
        return grant.sha256 is None or self._grants.get(grant.sha256) == grant

    def has_link_token(self, site: str) -> bool:
        return any(grant.site and fold(grant.site) == fold(site) for grant in self._grants.values())

    async def _known(self) -> bool:
        return await self.changed.until(lambda: self._tokens.known, _FIRST_COPY_WITHIN_S)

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
    )
