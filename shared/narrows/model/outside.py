"""Addresses outside the site, and the list that allows them."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, AnyHttpUrl, BaseModel, Field, JsonValue, model_validator

from narrows.model.errors import Forbidden

LOOPBACK = ["localhost", "127.0.0.0/8", "[::1]"]

_ENTRY = re.compile(r"(?P<host>\[[0-9a-f:.]+(/\d+)?\]|[\w.*/-]+)(:(?P<port>\d{1,5}))?", re.ASCII)
_NAME = re.compile(r"\*|(\*\.)?[\w.-]+")
_OURS = ("host", "content-length", "transfer-encoding", "connection")

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class _Allowed(NamedTuple):
    hosts: _Network | str
    port: int | None

    @classmethod
    def of(cls, entry: str) -> Self:
        if found := _ENTRY.fullmatch(entry.lower()):
            port = int(found["port"]) if found["port"] else None
            try:
                return cls(ipaddress.ip_network(found["host"].strip("[]"), strict=False), port)
            except ValueError:
                if _NAME.fullmatch(found["host"]):
                    return cls(found["host"].rstrip("."), port)
        raise ValueError("write NAME, *.DOMAIN, ADDRESS/BITS or [IPV6/BITS], each with any :PORT")

    def admits(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            name = self.hosts if isinstance(self.hosts, str) else ""
            return host == name or (name.startswith("*") and host.endswith(name[1:]))
        return self.hosts == "*" if isinstance(self.hosts, str) else address in self.hosts


def _checked_entry(entry: str) -> str:
    _Allowed.of(entry)
    return entry


AllowedAddress = Annotated[str, AfterValidator(_checked_entry)]


def check_allowed(allowed: Iterable[str], host: str, port: int) -> None:
    """A name is allowed as a name, and never by the address that it has at some moment."""
    host = host.lower().strip("[]").rstrip(".")
    if not any(_Allowed.of(entry).admits(host, port) for entry in allowed):
        raise Forbidden(
            f"This site may not reach {host}, port {port}. Add it to the setting outside_addresses."
        )


def is_allowed_url(allowed: Iterable[str], url: str) -> bool:
    """Whether it is the base URL of a site at an allowed address."""
    with suppress(Forbidden, ValueError, KeyError):
        parts = urlsplit(url)
        port = {"http": 80, "https": 443}[parts.scheme]
        check_allowed(allowed, parts.hostname or "", parts.port or port)
        return bool(parts.hostname) and not ("@" in parts.netloc or parts.query or parts.fragment)
    return False


def _checked_header(name: str) -> str:
    if name.lower() in _OURS:
        raise ValueError(f"{name} follows from the request, so leave it out")
    return name


_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$"), AfterValidator(_checked_header)]
_HeaderValue = Annotated[
    str, Field(pattern=r"^([!-~]([ -~]*[!-~])?)?$", coerce_numbers_to_str=True)
]


class Webhook(BaseModel, frozen=True, extra="forbid"):
    """Written as its URL alone, or with these members."""

    url: AnyHttpUrl
    headers: dict[_HeaderName, _HeaderValue] = Field({}, max_length=32)
    body: JsonValue = None
    """A template: see `formats.templates`."""
    timeout_s: float = Field(10, gt=0, le=300)

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str) else given

    def check_allowed(self, allowed: Iterable[str]) -> None:
        check_allowed(allowed, self.url.host or "", self.url.port or 0)
