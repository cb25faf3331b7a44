"""Figures that peers work out together, and what they may say of them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from narrows.model.quantities import Span

FIGURE = "figure"
GOSSIP_STREAM = "narrows_gossip"

MAX_NAMES = 64
"""For which one site has a value, or `states`."""
MAX_STATES = 16
MAX_PEERS = 256
"""Linked to one site."""
MAX_GOSSIPING_SITES = 4096
"""With those that have left, until they are forgotten."""
LARGEST = 1e100
"""So that no sum of squares overflows."""


def _in_range(value: float) -> float:
    if not abs(value) <= LARGEST:
        raise ValueError(f"give a finite number, of at most {LARGEST:g} either way")
    return value


Strategy = Literal["exploitation", "update", "random"]
Value = Annotated[float, Field(strict=True), AfterValidator(_in_range)]


class Figure(BaseModel, frozen=True, extra="forbid"):
    """How this site comes by its value, and how the fleet's are counted."""

    query: str | None = Field(None, min_length=1, max_length=16_384)
    every: Annotated[Span, Field(ge=0.1, le=86_400)] = 5
    states: tuple[Value, ...] | None = Field(None, min_length=1, max_length=MAX_STATES)
    """The only values that this site can have. With them, Bloom filters do the counting."""
    strategy: Strategy = "exploitation"

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not (self.query or self.states):
            raise ValueError("give a query, states or both")
        if self.states and len(set(self.states)) < len(self.states):
            raise ValueError("give each of the states once")
        if not self.states and self.strategy != "exploitation":
            raise ValueError("a strategy is for a figure with states")
        return self
