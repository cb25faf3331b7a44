"""What a parent's datastore and its child's say to each other. See docs/formats/queries.md."""

import hashlib
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from narrows.model.coverage import Coverage, Ranges, Verdict
from narrows.model.errors import BadInput
from narrows.model.schema import StreamSchema
from narrows.runtime.http import MAX_WAIT_S, describe_faults
from narrows_datastore.fragment import MAX_FRAGMENTS, Fragment

M = TypeVar("M", bound=BaseModel)

MAX_MESSAGE_BYTES = 16 * 2**20

Token = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class Schemas(BaseModel, frozen=True):
    """One stream's schema at each site of a subtree that has it."""

    digest: str = ""
    sites: dict[str, StreamSchema] = {}


class CatalogAsk(BaseModel):
    """Waits until the child's schemas, or how far a watched stream is sealed, differ from these."""

    version: str = ""
    sealed: dict[str, int] = {}
    want: list[str] = []
    wait_s: float = Field(0, ge=0, le=MAX_WAIT_S)


class CatalogAnswer(BaseModel):
    digests: dict[str, str] | None = None
    """Of every stream, if the version differs."""
    schemas: dict[str, Schemas] = {}
    sealed: dict[str, int] = {}


class StreamAsk(BaseModel):
    schemas: str = ""
    """The digest of the schemas that the asker planned with."""
    coverage: Coverage | None = None
    coverage_version: str | None = None
    """The digest of a long coverage that the asker has sent before."""
    threshold: float | None = Field(None, ge=0)


class Ask(BaseModel):
    version: int
    streams: dict[str, StreamAsk]
    fragments: list[Fragment] = Field([], max_length=MAX_FRAGMENTS)
    allow_partial: bool = False
    room: NonNegativeInt | None = None
    """The bytes of offers that the asker can still store, if they are few."""
    timeout_s: float = Field(gt=0)


class Offer(BaseModel, frozen=True):
    """A partition, or the part of one that the asker lacks, staged for it to fetch."""

    token: Token
    ranges: Ranges
    tags: tuple[str, ...]
    size: NonNegativeInt
    sha256: str


class StreamAnswer(BaseModel):
    verdict: Verdict
    offers: list[Offer] = []
    """The results leave out these rows."""
    complete_until: int
    """With the offers, the asker holds every row before this time, in microseconds."""


class Answer(BaseModel):
    """Followed by one payload for each fragment, unless it asks for another attempt."""

    schemas: dict[str, Schemas] = {}
    """Where there are any, the asker's are out of date, and it must plan again."""
    unknown_coverage: bool = False
    streams: dict[str, StreamAnswer] = {}
    missing: dict[str, int | None] = {}
    """Sites further down that did not answer, and up to when their replicas are complete."""


class TransferAsk(BaseModel):
    token: Token
    offset: NonNegativeInt = 0


def encode(message: BaseModel) -> bytes:
    return message.model_dump_json(exclude_defaults=True).encode()


def decode(kind: type[M], content: bytes) -> M:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise BadInput(
            f"Another site sent a {kind.__name__} that is not valid. {faults}."
        ) from None


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()
