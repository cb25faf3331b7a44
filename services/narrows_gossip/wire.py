"""What one peer gives another in a call, or in its answer. See docs/formats/gossip.md."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from narrows.algorithms.gossip import News, Session, Shuffle
from narrows.algorithms.gossip.roster import Name

MAX_BUNDLE_BYTES = 2 * 2**20
MAX_LETTERS, MAX_HOPS = 400, 64


class Letter(BaseModel):
    """Between two sites that count a figure with Bloom filters. Others pass it on."""

    figure: Name
    sender: Name
    to: Name
    hops: int = Field(0, ge=0, le=MAX_HOPS)
    session: Session | None = None
    shuffle: Shuffle | None = None

    @classmethod
    def of(cls, figure: str, sender: str, to: str, message: Session | Shuffle) -> Self:
        kind = "session" if isinstance(message, Session) else "shuffle"
        return cls.model_validate({"figure": figure, "sender": sender, "to": to, kind: message})


class Bundle(BaseModel):
    sender: Name
    news: News | None = None
    letters: list[Letter] = Field([], max_length=MAX_LETTERS)

    @model_validator(mode="after")
    def _has_folded_names(self) -> Self:
        entries = self.news.entries if self.news else ()
        names = (name for one in entries for name in (one.site, *one.values, *one.parts))
        if any(name != name.lower() for name in names):
            raise ValueError("a name is not in lower case")
        return self

    def add(self, other: "Bundle") -> None:
        """Later news covers the earlier, and a letter that finds no room is sent again."""
        self.news, self.letters = (
            other.news or self.news,
            (self.letters + other.letters)[:MAX_LETTERS],
        )

    def written(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()
