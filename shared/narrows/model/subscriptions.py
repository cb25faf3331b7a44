"""What the collector subscribes to. A subscription holds no secret, and names no file."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from narrows.model.names import ColumnName, StreamName, fold
from narrows.model.outside import check_allowed
from narrows.model.schema import Identity
from narrows.model.topics import Pattern

T = TypeVar("T")

DEMAND = "demand"
MAX_SUBSCRIPTIONS = 100
MAX_MEASUREMENTS = 100
SESSION_S = 7 * 86_400
"""How long an MQTT broker is asked to queue for a collector that is away."""

_PORTS = {"mqtt": 1883, "mqtts": 8883, "kafka": 9092, "kafkas": 9093, "opc.tcp": 4840}
_PROTOCOLS = ("mqtt", "sparkplug", "opcua", "kafka")
_OF_LOGINS = {"username", "user", "password", "password_file", "ca", "cert", "key", "sasl", "tls"}
_OF_FORMATS = {
    "json": {"tags", "time", "time_format", "timezone", "precision"},
    "value": {"decimal"},
    "lines": {"measurements", "precision"},
}
_USE_LOGINS = "a subscription holds no credentials, so put them in the file of collector_logins"


class Demand(BaseModel, frozen=True):
    """The streams that requirements need at this site, folded."""

    streams: list[str] = []


class Address(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Self:
        """Raises ValueError, which never quotes `url`."""
        if "@" in url:
            raise ValueError(_USE_LOGINS)
        with suppress(KeyError, ValueError):
            parts = urlsplit(url)
            usual, host = _PORTS[parts.scheme], (parts.hostname or "").rstrip(".")
            has_path = parts.path.strip("/") and parts.scheme != "opc.tcp"
            if host and url.isprintable() and not (has_path or set(url) & set(",?#\\")):
                return cls(parts.scheme, host, parts.port or usual)
        forms = ", ".join(f"{scheme}://" for scheme in _PORTS)
        raise ValueError(f"write an address as HOST:PORT after one of {forms}")

    @property
    def has_tls(self) -> bool:
        return self.scheme in ("mqtts", "kafkas")

    @property
    def place(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _url(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if Address.of(url := url.strip()).scheme not in schemes:
            raise ValueError(f"begin it with {' or '.join(f'{each}://' for each in schemes)}")
        return url

    return AfterValidator(check)


def _distinct_patterns(topics: tuple[str, ...]) -> tuple[str, ...]:
    for one, other in combinations(map(Pattern.of, topics), 2):
        if one.overlaps(other):
            raise ValueError(
                f"{one.filter!r} and {other.filter!r} overlap, so a message could come twice"
            )
    names = {name for topic in topics for name in Pattern.of(topic).names.values()}
    if len(set(map(fold, names))) < len(names):
        raise ValueError("write a level's name in the same letter case in every topic")
    return topics


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | int) else given


def _by_name(nodes: Any) -> Any:
    return (
        {str(node): node for node in nodes} if isinstance(nodes := _listed(nodes), list) else nodes
    )


def _version(given: Any) -> Any:
    return {"3": 3, "3.1.1": 3, "5": 5, "5.0": 5}.get(str(given), given)


_ANY_CASE = BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given)
_Several = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(max_length=100)]
_Text = Annotated[str, Field(min_length=1, max_length=1024)]
_Level = Annotated[str, Field(pattern=r"^[^/+#\x00-\x1f]{1,255}$")]


class _Part(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    @model_validator(mode="before")
    @classmethod
    def _has_no_credentials(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() & _OF_LOGINS:
            raise ValueError(_USE_LOGINS)
        return given


class Broker(_Part, frozen=True):
    url: Annotated[_Text, _url("mqtt", "mqtts")]
    version: Annotated[Literal[3, 5], BeforeValidator(_version)] = 5


class Mqtt(Broker, frozen=True):
    topics: Annotated[_Several[_Text], Field(min_length=1), AfterValidator(_distinct_patterns)]


class Sparkplug(Broker, frozen=True):
    groups: _Several[_Level] = ()
    """With none, every group."""
    primary_host: _Level | None = None
    rebirth: bool = True


class OpcUa(_Part, frozen=True):
    url: Annotated[_Text, _url("opc.tcp")]
    nodes: Annotated[dict[_Text, _Text], BeforeValidator(_by_name), Field(min_length=1)]
    """Node ids, by the names that their rows get."""
    interval_s: float = Field(1, ge=0.01, le=60)
    queue_size: int = Field(1000, ge=1, le=100_000)


class Kafka(_Part, frozen=True):
    url: Annotated[_Several[Annotated[_Text, _url("kafka", "kafkas")]], Field(min_length=1)]
    topics: Annotated[
        _Several[Annotated[str, Field(pattern="^[A-Za-z0-9._-]{1,249}$")]], Field(min_length=1)
    ]
    start: Annotated[Literal["earliest", "latest"], _ANY_CASE] = "earliest"
    key_tag: ColumnName | None = None

    @model_validator(mode="after")
    def _has_one_scheme(self) -> Self:
        if len({Address.of(url).scheme for url in self.url}) > 1:
            raise ValueError("give every address as kafka://, or every one as kafkas://")
        return self


class Subscription(_Part, frozen=True):
    stream: StreamName | None = None
    on_demand: bool = False
    mqtt: Mqtt | None = None
    sparkplug: Sparkplug | None = None
    opcua: OpcUa | None = None
    kafka: Kafka | None = None
    format: Annotated[Literal["json", "value", "lines"], _ANY_CASE] = "json"
    identity: Annotated[Identity, _ANY_CASE] = "series"
    tags: _Several[ColumnName] = ()
    time: _Text | None = None
    """The key of the time, or `arrival`."""
    time_format: _Text | None = None
    timezone: _Text | None = None
    precision: Annotated[Literal["s", "ms", "us", "ns"] | None, _ANY_CASE] = None
    decimal: Literal[".", ","] | None = None
    measurements: _Several[StreamName] = ()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if sum(getattr(self, protocol) is not None for protocol in _PROTOCOLS) != 1:
            raise ValueError(f"give one of {', '.join(_PROTOCOLS)}")
        fields = type(self).model_fields
        given = {name for name in fields if getattr(self, name) != fields[name].default}
        given -= {"stream", "on_demand", self.protocol}
        if has_payloads := self.protocol in ("mqtt", "kafka"):
            given -= {"format", "identity", *_OF_FORMATS[self.format]}
        if given:
            what = f"the format {self.format}" if has_payloads else self.protocol
            raise ValueError(f"{min(given)} does not apply to {what}, so leave it out")
        if self.format == "lines" and self.stream:
            raise ValueError("a line's measurement is its stream, so give measurements or nothing")
        if self.format != "lines" and not self.stream:
            raise ValueError("give the stream that its rows go to")
        if self.format == "value" and {"value", "text"} & set(map(fold, self._source_tags)):
            raise ValueError(
                "value and text are the fields of this format, so name the tag otherwise"
            )
        if self.on_demand and not self.streams:
            raise ValueError("on_demand needs the measurements, which requirements then name")
        if any(map(is_own_stream, self.streams)):
            raise ValueError("streams that begin with narrows_ are the site's own, so use another")
        return self

    @property
    def _source_tags(self) -> list[str]:
        if self.mqtt:
            return [name for each in self.mqtt.topics for name in Pattern.of(each).names.values()]
        return [self.kafka.key_tag] if self.kafka and self.kafka.key_tag else []

    @property
    def protocol(self) -> str:
        return next(name for name in _PROTOCOLS if getattr(self, name))

    @property
    def addresses(self) -> list[Address]:
        return [Address.of(url) for url in _listed(getattr(self, self.protocol).url)]

    @property
    def streams(self) -> tuple[str, ...]:
        """Empty where any measurement will do."""
        return (self.stream,) if self.stream else self.measurements

    def check_allowed(self, allowed: Iterable[str]) -> None:
        for address in self.addresses:
            check_allowed(allowed, address.host, address.port)


def is_own_stream(name: str) -> bool:
    return fold(name).startswith("narrows_")
