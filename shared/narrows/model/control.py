"""Actuators, the rules and commands that move them, and the record of each decision."""

import base64
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AnyUrl,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    JsonValue,
    UrlConstraints,
    model_validator,
)

from narrows.model.names import SiteName
from narrows.model.outside import Webhook, check_allowed

MAX_NUMBER = 1e15
MAX_TEXT = 255
YEAR_S = 366 * 86_400
RAMP_INTERVAL_S = 0.5
LOWEST_PRIORITY = 16

_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def is_number(value: object) -> bool:
    """NaN and the infinities fail the comparison."""
    return type(value) in (int, float) and abs(value) <= MAX_NUMBER  # type: ignore[arg-type]


def same(one: object, other: object) -> bool:
    """Python holds that True equals 1."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def is_value(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_TEXT and value.isprintable()
    return isinstance(value, bool) or is_number(value)


def as_typed(given: Any) -> Any:
    """A command line and a fleet's plan give numbers and booleans as text."""
    return json.loads(given) if isinstance(given, str) and _LITERAL.fullmatch(given) else given


def _value(given: Any) -> Any:
    if not is_value(given):
        raise ValueError(
            f"give a number within ±{MAX_NUMBER:g}, true, false, or up to {MAX_TEXT} "
            "printable characters"
        )
    return given


def _not_boolean(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("give a number, not true or false")
    return given


def _base64_of(size: int) -> AfterValidator:
    def check(text: str) -> str:
        try:
            if len(content := base64.b64decode(text, validate=True)) == size:
                return base64.b64encode(content).decode()
        except ValueError:
            pass
        raise ValueError(f"give {size} bytes in base64, as `narrows control` prints them")

    return AfterValidator(check)


_NUMERIC = BeforeValidator(_not_boolean)
Value = bool | int | float | str
GivenValue = Annotated[Value, BeforeValidator(_value)]
Number = Annotated[float, Field(ge=-MAX_NUMBER, le=MAX_NUMBER, allow_inf_nan=False), _NUMERIC]
Seconds = Annotated[float, Field(gt=0, le=YEAR_S, allow_inf_nan=False), _NUMERIC]
Priority = Annotated[int, Field(ge=1, le=LOWEST_PRIORITY), _NUMERIC]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]
PublicKey = Annotated[str, _base64_of(32)]


class Limits(BaseModel, frozen=True, extra="forbid"):
    """What holds for every command to an actuator, whoever gives it."""

    min: Number | None = None
    max: Number | None = None
    values: tuple[GivenValue, ...] | None = Field(None, min_length=1, max_length=256)
    default: GivenValue | None = None
    """Sent when the last claim ends. The first ramp starts from it."""
    max_change_per_s: Annotated[Number, Field(gt=0)] | None = None
    min_interval_s: Seconds | None = None
    max_age_s: Seconds = 30
    """How far from now a command's time may be, and how long its delivery may fail."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.min, self.max).count(None) != (2 if self.values else 0):
            raise ValueError("give the safe range as min and max, or else the allowed values")
        if any(as_typed(value) is not value for value in self.values or ()):
            raise ValueError("write numbers, true and false in values without quotes")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        if self.default is not None and not self.allows(self.default):
            raise ValueError(f"the default must be {self.in_words}")
        if self.max_change_per_s and (self.values or self.default is None):
            raise ValueError("max_change_per_s needs min, max and a default to ramp from")
        return self

    @property
    def interval_s(self) -> float:
        return self.min_interval_s or (RAMP_INTERVAL_S if self.max_change_per_s else 0)

    @property
    def in_words(self) -> str:
        if self.values:
            shown = (repr(v) if isinstance(v, str) else str(v).lower() for v in self.values[:12])
            return f"one of {', '.join(shown)}{', ...' if self.values[12:] else ''}"
        return f"a number from {self.min:.15g} to {self.max:.15g}"

    def allows(self, value: Any) -> bool:
        return (nearest := self.nearest(value)) is not None and same(nearest, value)

    def nearest(self, value: Any) -> Value | None:
        """The safe value that stands for `value`, if any does."""
        if self.min is None or self.max is None:
            return next((each for each in self.values or () if same(each, value)), None)
        return plain(min(max(value, self.min), self.max)) if is_number(value) else None


def plain(number: float) -> int | float:
    """A device that takes integers may refuse `40.0`."""
    return int(number) if number == int(number) else number


class Http(Webhook, frozen=True):
    method: Literal["POST", "PUT", "PATCH"] = "POST"


class Mqtt(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    url: Annotated[AnyUrl, UrlConstraints(allowed_schemes=["mqtt", "mqtts"], host_required=True)]
    topic: Text
    username: Text | None = None
    password: Annotated[str, Field(max_length=8192)] | None = None
    version: Literal[3, 5] = 5
    retain: bool = False
    body: JsonValue = None
    timeout_s: Annotated[Seconds, Field(le=300)] = 10

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        url = self.url
        if url.username or url.password or url.query or (url.path or "/") != "/":
            raise ValueError("write the url as mqtt://HOST:PORT, with topic and username apart")
        if {"+", "#"} & set(self.topic) or not self.topic.isprintable():
            raise ValueError("a topic has no +, # or control character")
        if self.password is not None and self.username is None:
            raise ValueError("a password needs a username")
        return self

    @property
    def address(self) -> tuple[str, int]:
        usual = 8883 if self.url.scheme == "mqtts" else 1883
        return (self.url.host or "").strip("[]"), self.url.port or usual

    def check_allowed(self, allowed: Iterable[str]) -> None:
        check_allowed(allowed, *self.address)


class Actuator(Limits, frozen=True):
    http: Http | None = None
    mqtt: Mqtt | None = None

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.http is None) == (self.mqtt is None):
            raise ValueError("give either http or mqtt")
        return self

    @property
    def address(self) -> Http | Mqtt:
        address = self.http or self.mqtt
        assert address
        return address


class Signature(BaseModel, frozen=True, extra="forbid"):
    serial: Annotated[int, Field(ge=1, lt=2**53), _NUMERIC]
    """Higher in each new version of the rule."""
    sites: tuple[SiteName, ...] = Field((), max_length=256)
    """Where it is valid. With none, wherever its key is trusted."""
    ed25519: Annotated[str, _base64_of(64)]


class Rule(BaseModel, frozen=True, extra="forbid"):
    trigger: Annotated[str, Field(min_length=1, max_length=2 * MAX_TEXT + 1)]
    """Its name, or `PIPELINE/OUTPUT`."""
    site: SiteName | None = None
    """Whose firings count: this site's when None, and every site's for `*`."""
    actuator: Text
    """A template over the firing's series."""
    value: Annotated[GivenValue, BeforeValidator(as_typed)]
    """A constant, or `{{ name }}` for a value of the firing."""
    clamp: bool = False
    priority: Priority = 8
    for_s: Seconds | None = None
    on_resolved: Literal["release", "keep"] = "release"
    until_delivered: bool = False
    dry_run: bool = False
    enabled: bool = True
    signature: Signature | None = None

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if self.on_resolved == "keep" and self.for_s is None:
            raise ValueError("with on_resolved: keep, give for_s, or the claim would never end")
        return self


class Override(BaseModel, frozen=True, extra="forbid"):
    actuator: Text
    value: GivenValue
    for_s: Seconds | None = None
    reason: Text | None = None
    dry_run: bool = False


class Command(Override, frozen=True):
    priority: Priority = LOWEST_PRIORITY
    time: AwareDatetime | None = None
    """When it was decided on; by default, when it arrives."""


Outcome = Literal[
    "claimed",
    "released",
    "expired",
    "repeated",
    "stale",
    "refused",
    "sending",
    "delivered",
    "failed",
    "configured",
]


@dataclass(frozen=True)
class Decision:
    """An entry of the audit log, which adds its time and number."""

    outcome: Outcome
    actuator: str | None
    by: str
    why: str
    value: Value | None = None
    priority: int | None = None
    ref: str | None = None
    """The id of the firing, or of the message to the actuator."""
    dry_run: bool = False
