"""Triggers: what to watch in a stream, and whom to tell."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from narrows.model.expressions import Sql
from narrows.model.firings import DEAD_LETTERS
from narrows.model.names import TIME, Columns, StreamName, fold
from narrows.model.outside import Webhook
from narrows.model.quantities import Span

MAX_STEPS = 120
"""Of `every` in one window."""
MAX_VALUES = 64

_Length = Annotated[Span, Field(gt=0)]

# What each kind of trigger has no use for.
_UNUSED = {
    "relay": ("when", "where", "clear", "hold", "window", "silent", "each", "by", "values"),
    "silent": ("when", "clear", "hold", "window", "each", "values"),
    "each": ("clear", "hold", "window"),
    "window": ("values",),
}


class Trigger(BaseModel, frozen=True, extra="forbid"):
    stream: StreamName
    when: Sql | None = None
    clear: Sql | None = None
    """What resolves a firing. Without it, `when` being false does."""
    where: Sql | None = None
    """Other rows are not looked at."""
    by: Columns | None = None
    """The columns that tell series apart. The tags, if absent."""
    hold: Span = 0.0
    each: bool = False
    """Every row that matches fires, and nothing resolves."""
    window: _Length | None = None
    every: _Length | None = None
    silent: _Length | None = None
    grace: Span = 15.0
    """How long a hold or a window waits for the next row, before the clock ends it."""
    values: Annotated[Columns, Field(max_length=MAX_VALUES)] | None = None
    """The columns that a firing carries. Every field, if absent."""
    expect: Columns = ()
    """Columns that the stream does not have yet."""
    relay: str | None = Field(None, min_length=1, max_length=255)
    """The trigger, or `*`, whose firings at the sites below are passed on."""
    webhook: Webhook | None = None
    into: StreamName | None = None
    controller: bool = False

    @property
    def step_ms(self) -> int:
        return round(1000 * (self.every or self.window or 0))

    @property
    def steps(self) -> int:
        """In one window."""
        return round(1000 * (self.window or 0)) // self.step_ms

    @property
    def subject(self) -> str:
        """A new version goes on from the state of the old one while this stays the same."""
        by = None if self.by is None else sorted(map(fold, self.by))
        kinds = self.silent, self.window, self.relay
        return repr((fold(self.stream), by, self.each, *map(bool, kinds)))

    @model_serializer(mode="wrap")
    def _briefly(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Without its defaults, since every change of one trigger handles them all."""
        fields = type(self).model_fields
        return {k: v for k, v in write(self).items() if getattr(self, k) != fields[k].default}

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not (self.when or self.silent or self.relay):
            raise ValueError("give `when`, a SQL predicate, or else `silent` or `relay`")
        for kind, unused in _UNUSED.items():
            for field in unused if getattr(self, kind) else ():
                if getattr(self, field):
                    raise ValueError(f"`{field}` does not go with `{kind}`, so leave one out")
        if self.every and not self.window:
            raise ValueError("`every` is how often a window is judged, so give `window` too")
        if self.window and (round(1000 * self.window) % self.step_ms or self.steps > MAX_STEPS):
            raise ValueError(f"make `window` a whole multiple of `every`, up to {MAX_STEPS} times")
        if TIME in map(fold, self.by or ()):
            raise ValueError("every row would be a series of its own, so take `time` out of `by`")
        if self.into and fold(self.into) == DEAD_LETTERS:
            raise ValueError(f"{DEAD_LETTERS} is for what has failed, so write into another stream")
        if self.relay and not (self.webhook or self.into or self.controller):
            raise ValueError("a relay needs `webhook`, `into` or `controller`")
        return self
