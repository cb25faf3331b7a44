"""Tokens: what each may do, and the hash by which a site knows it."""

import hashlib
import secrets
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ByteSize, Field, model_validator

from narrows.model.names import SiteName, StreamName

Scope = Literal["read", "write", "control", "admin", "link", "peer"]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class SecretHash(BaseModel):
    sha256: Sha256


class Token(BaseModel, frozen=True, extra="forbid"):
    """A site never sees a token's secret until it is presented, and never stores it."""

    sha256: Sha256
    scopes: tuple[Scope, ...] = Field(min_length=1, max_length=5)
    streams: tuple[StreamName, ...] | None = Field(None, min_length=1, max_length=1000)
    """The only streams that it may read or write."""
    site: SiteName | None = None
    """The child that a link token speaks for."""
    link_share: float | None = Field(None, gt=0, le=1)
    """The part of each link's budgets that its queries may use."""
    allow_partial: bool = False
    timeout_s: float | None = Field(None, gt=0, allow_inf_nan=False)
    max_result_bytes: ByteSize | None = Field(None, gt=0)
    max_link_bytes: ByteSize | None = Field(None, gt=0)
    """With the three before it, the defaults of its queries."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for scope in {"link", "peer"}.intersection(self.scopes):
            if set(self.scopes) != {scope}:
                raise ValueError(
                    f"a {scope} token is kept at another site, so it can have no other scope"
                )
        if ("link" in self.scopes) != (self.site is not None):
            raise ValueError("a link token names the site that it is for, and no other token does")
        if self.streams and not set(self.scopes) <= {"read", "write", "control"}:
            raise ValueError("only the scopes read and write can be limited to streams")
        return self


def new_secret() -> str:
    """The prefix lets a scanner find one that has leaked."""
    return f"narrows_{secrets.token_hex(24)}"


def hashed(secret: bytes) -> str:
    """A fast hash will do, since `new_secret` cannot be guessed."""
    return hashlib.sha256(secret).hexdigest()
