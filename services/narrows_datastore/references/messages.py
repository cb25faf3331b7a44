"""What a parent and its child say about tables. See docs/formats/queries.md."""

from collections.abc import Iterable, Mapping
from typing import Annotated

import orjson
from pydantic import BaseModel, Field, NonNegativeInt

from narrows.model.names import SiteName, StreamName
from narrows.runtime.http import MAX_WAIT_S
from narrows_datastore.messages import Token, digest
from narrows_datastore.references.shelf import MAX_TABLES, Entry

MAX_LACKING = 20
MAX_REFUSAL_CHARS = 1000


class Listed(BaseModel, frozen=True):
    name: StreamName
    version: Token
    size: NonNegativeInt

    @classmethod
    def of(cls, entry: Entry) -> "Listed":
        return cls(name=entry.name, version=entry.version, size=entry.size)


class ListAsk(BaseModel):
    """States all that is handed down, and waits until the child's gaps differ from `seen`."""

    version: str = ""
    tables: Annotated[list[Listed], Field(max_length=MAX_TABLES)] | None = None
    """Left out, unless the child may not know the list of that version."""
    seen: str = ""
    wait_s: float = Field(0, ge=0, le=MAX_WAIT_S)


class Gap(BaseModel, frozen=True):
    """Why a table is not current throughout a child's subtree."""

    wanted: bool = False
    refusal: str = Field("", max_length=MAX_REFUSAL_CHARS)
    lacking: tuple[SiteName, ...] = Field((), max_length=MAX_LACKING)
    """The child has it, and these sites below it are not known to."""


class ListAnswer(BaseModel):
    unknown: bool = False
    """Ask again with the list."""
    gaps: Annotated[dict[Token, Gap], Field(max_length=MAX_TABLES)] | None = None
    """By a table's version, if they differ from those seen."""


def version_of_list(tables: Iterable[Listed]) -> str:
    versions = sorted(one.version for one in tables)
    return digest("".join(versions).encode()) if versions else ""


def mark_of(gaps: Mapping[str, Gap]) -> str:
    plain = {version: gap.model_dump() for version, gap in gaps.items()}
    return digest(orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)) if gaps else ""
