"""Enrolling a site: the invitation, the code that carries it, and what the new site answers."""

import base64
import re
import zlib
from datetime import datetime

from pydantic import BaseModel, Field

from narrows.model.errors import BadInput
from narrows.model.names import SiteName
from narrows.model.sites import Labels
from narrows.model.tokens import Sha256

JOIN_PATH = "/v1/join"
MAX_INVITATION_S = 90 * 86_400
MAX_CA_BYTES = 16 * 1024

_PREFIX = "narrowsjoin1"


class Invite(BaseModel, extra="forbid"):
    site: SiteName
    sha256: Sha256
    """Of the code's secret."""
    labels: Labels = {}
    expires_s: float = Field(86_400, gt=0, le=MAX_INVITATION_S)
    take_over: bool = False


class Invited(BaseModel):
    parent: str
    expires_at: datetime


class Join(BaseModel):
    secret: str
    """The code's."""
    sha256: Sha256
    """Of the link secret that the joining site has made."""


class Joined(BaseModel):
    site: SiteName
    parent: str


class Retired(BaseModel):
    site: str
    revoked: list[str]
    below: list[str]
    """The sites that are retired with it."""


class Code(BaseModel, frozen=True):
    url: str
    site: SiteName
    secret: str = Field(repr=False)
    ca: str | None = None
    """In PEM."""

    def encode(self) -> str:
        """Only letters and digits, in one case, so that mail and chat leave it usable."""
        packed = zlib.compress(self.model_dump_json(exclude_none=True).encode(), 9)
        return _PREFIX + base64.b32encode(packed).decode().rstrip("=").lower()

    @classmethod
    def decode(cls, pasted: str) -> "Code":
        _, prefix, text = re.sub("[^a-z0-9]", "", pasted.lower()).partition(_PREFIX)
        if not prefix:
            raise BadInput(
                f"That is not a code from `narrows invite`. One begins with {_PREFIX}. "
                "Paste all of it."
            )
        inflating = zlib.decompressobj()
        try:
            packed = base64.b32decode(text + "a" * (-len(text) % 8), casefold=True)
            content = inflating.decompress(packed, 2 * MAX_CA_BYTES)
            if inflating.eof:  # Only then has zlib compared its checksum.
                return cls.model_validate_json(content)
        except (ValueError, zlib.error):
            pass
        raise BadInput("The code is cut short or has a wrong character. Paste all of it again.")
