"""How long a site keeps its rows, and how finely they may leave it."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ByteSize, Field, model_validator

from narrows.model.firings import DEAD_LETTERS
from narrows.model.names import Columns, StreamName
from narrows.model.quantities import Age, Width, in_words

RETENTION = "retention"
PRIVACY = "privacy"

MIN_BUDGET_BYTES = 64 * 1024

Mode = Literal["expire", "drop", "coarsen"]


class Retention(BaseModel, frozen=True, extra="forbid"):
    """What becomes of the oldest of this site's own rows of a stream."""

    stream: StreamName
    mode: Annotated[Mode, BeforeValidator(lambda word: str(word).strip().lower())]
    after: Age | None = None
    """The age at which rows expire."""
    max_bytes: ByteSize | None = Field(None, ge=MIN_BUDGET_BYTES)
    """Without it, only the site's quota drops or coarsens them."""
    by: Columns | None = None
    """The fields that coarse rows stay apart by, beside the tags."""

    @model_validator(mode="after")
    def _fits_its_mode(self) -> Self:
        if (self.mode == "expire") != (self.after is not None):
            raise ValueError("the mode `expire` needs `after`, and no other mode takes it")
        if self.mode == "expire" and self.max_bytes is not None:
            raise ValueError("only the modes `drop` and `coarsen` take `max_bytes`")
        if self.mode != "coarsen" and self.by is not None:
            raise ValueError("only the mode `coarsen` takes `by`")
        return self


class Privacy(BaseModel, frozen=True, extra="forbid"):
    """A stream leaves this site only as aggregates, over whole buckets of `granularity`."""

    stream: StreamName
    granularity: Width
    by: Columns | None = None
    """The columns that may tell its series apart. Its tags, if absent."""

    def in_words(self, site: str) -> str:
        by = "its tags" if self.by is None else ", ".join(self.by) or "nothing else"
        return (
            f"Stream {self.stream!r} leaves {site!r} only as aggregates over whole buckets of "
            f"{in_words(self.granularity)}, by {by}"
        )


def with_dead_letters(rules: dict[str, Privacy]) -> dict[str, Privacy]:
    """By folded stream. A letter may quote any stream's row, and which is not always known."""
    if not rules:
        return rules
    widest = max(rule.granularity for rule in rules.values())
    return {DEAD_LETTERS: Privacy(stream=DEAD_LETTERS, granularity=widest, by=("kind",))} | rules
