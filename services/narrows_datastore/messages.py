"""What a parent's datastore and its child's say to each other. See docs/formats/queries.md."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, NamedTuple, Self, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, model_validator

from narrows.algorithms.replication.rules import Rule
from narrows.model.coverage import Coverage, History, Position, Ranges, Verdict
from narrows.model.errors import BadInput
from narrows.model.exports import Span
from narrows.model.names import SiteName, StreamName
from narrows.model.schema import Identity, StreamSchema
from narrows.model.sources import Source
from narrows.model.topk import ListToken
from narrows.runtime.http import MAX_WAIT_S, describe_faults
from narrows_datastore.fragment import MAX_FRAGMENTS, Fragment
from narrows_datastore.storage.summary import Summary

M = TypeVar("M", bound=BaseModel)

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_CELLS = 32_000_000
REMEMBERED_COVERAGES = 1024
MAX_READS = 1024
MAX_SPANS = 128
MARK_CHARS = 12
_MAX_GAPS = 4

Token = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Mark = Annotated[str, Field(pattern=f"^[0-9a-f]{{{MARK_CHARS}}}$")]
PieceName = Annotated[str, Field(max_length=320)]


class Schemas(BaseModel, frozen=True):
    """One stream's schema at each site of a subtree that has it."""

    digest: str = ""
    sites: dict[str, StreamSchema] = {}
    kept: dict[str, StreamSchema] = {}
    """By the site that wrote them, of rows that now exist only as replicas."""
    deleted_at: dict[str, int] = {}
    """By site, the commit of its last deletion, so that replicas follow without a query."""


class CatalogAsk(BaseModel):
    """Waits until the child's schemas, or what it can offer of a stream, differ from these."""

    version: str = ""
    sealed: dict[str, str] = {}
    want: list[str] = []
    wait_s: float = Field(0, ge=0, le=MAX_WAIT_S)


class CatalogAnswer(BaseModel):
    digests: dict[str, str] | None = None
    """Of every stream, if the version differs."""
    schemas: dict[str, Schemas] = {}
    sealed: dict[str, str] = {}


class Claim(BaseModel):
    """What one site above holds of one origin."""

    coverage: Coverage | None = None
    marks: tuple[Mark, ...] = ()
    """Of its copies of rollups."""
    version: str | None = None
    """The digest of a long claim. The rest is left out if the asker has sent it before."""


class ArchiveAsk(BaseModel):
    """The asker holds rows that the child has lost."""

    spans: Ranges = Ranges()
    """The times of those that are series rows."""
    run: str = ""
    checked: NonNegativeInt = 0
    """In that run of the child's, its commits up to this one share no row with them."""


class Want(BaseModel, frozen=True):
    """A pin, with folded names and microseconds. `until` is exclusive."""

    fields: tuple[str, ...] | None = None
    since: int | None = None
    until: int | None = None

    def meets(self, spans: Iterable[tuple[int, int]]) -> bool:
        return any(
            (self.since is None or self.since <= last)
            and (self.until is None or first < self.until)
            for first, last in spans
        )


class Bar(NamedTuple):
    """To store up to `size` bytes, the asker has to evict replicas of up to this `value`."""

    size: NonNegativeInt
    value: float
    """Result bytes for each byte of disk."""


class StreamAsk(BaseModel):
    schemas: str = ""
    """The digest of the schemas that the asker planned with."""
    held: dict[str, list[Claim]] = {}
    """By origin: the asker's claim, and then those of the sites above it."""
    rollups: dict[str, Claim] = {}
    """By origin, the asker's alone."""
    rule: Rule = Rule()
    pins: tuple[Want, ...] = ()
    declined: dict[str, Ranges] = {}
    """By origin, commits not to offer."""
    archive: ArchiveAsk | None = None


class Ask(BaseModel):
    version: int
    streams: dict[str, StreamAsk]
    fragments: list[Fragment] = Field([], max_length=MAX_FRAGMENTS)
    allow_partial: bool = False
    room: NonNegativeInt | None = None
    """The disk that the asker can still give to offers, if that is little."""
    bars: tuple[Bar, ...] = ()
    """By rising size, if it has to evict."""
    max_bytes: NonNegativeInt | None = None
    """The most that payloads and offers may take together."""
    max_result_bytes: NonNegativeInt | None = None
    """A limit below the child's own, on each result before it is encoded."""
    timeout_s: float = Field(gt=0)
    remembered: dict[int, str] = {}
    """By fragment, the version of the groups that the asker remembers, or "" for none yet."""
    coarse: bool = False
    """The link is congested, so sketches are to be as coarse as their fragments allow."""


class Offer(BaseModel, frozen=True):
    """A partition or replica, or a part of one that the asker lacks, staged for it to fetch."""

    token: Token
    name: PieceName
    ranges: Annotated[Ranges, Field(min_length=1)]
    runs: tuple[Position, ...] = ()
    size: NonNegativeInt
    sha256: str
    lacks: tuple[str, ...] = ()
    """The fields that the asker will still lack of these commits."""
    widens: str = ""
    """If it only has more fields for rows that are held, the digest of their keys."""
    shipped: NonNegativeInt = 0
    result: NonNegativeInt = 0
    """With `shipped`, the bytes that have earned it."""
    pinned: bool = False
    summary: Summary | None = None
    mark: Mark | None = None
    """If it is a rollup."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not (self.summary if self.mark else self.runs):
            raise ValueError("an offer needs its runs, or a mark and a summary")
        return self


class Read(NamedTuple):
    """One piece's part in a result."""

    name: PieceName
    cost: NonNegativeInt
    result: NonNegativeInt


class Gaps(BaseModel, frozen=True):
    """Where in time an origin has rows that the asker, with the offers, holds nothing of."""

    spans: Ranges = Ranges()
    unsealed_from: int | None = None
    """There are also rows from this time on, committed within the last `unsealed_s`."""
    unsealed_s: NonNegativeInt = 0

    def plus(self, spans: Iterable[tuple[int, int]]) -> "Gaps":
        return self.model_copy(update={"spans": Ranges([*self.spans, *spans]).coarsened(_MAX_GAPS)})


class Withheld(BaseModel):
    """Commits that are due to be copied, and cannot be read."""

    ranges: Ranges
    reason: str = Field(max_length=2000)


class OriginAnswer(BaseModel):
    verdicts: list[Verdict] = Field(min_length=1)
    """One for each claim."""
    history: History | None = None
    """Where a claim or an archive may be of another."""
    offers: list[Offer] = []
    """The results leave out these rows."""
    withheld: list[Withheld] = []
    complete_until: int | None = None
    """With the offers, the asker holds every row before this time, in microseconds."""
    gaps: Gaps | None = None


class RollupAnswer(BaseModel):
    """A place counts from 0, through the marks that were claimed and then through the offers."""

    offers: list[Offer] = []
    read: dict[int, Ranges] = {}
    """By fragment, the places of the rollups that give what its payload leaves out."""
    gone: Ranges = Ranges()
    """The places of those that will not be named again."""


class ArchiveAnswer(BaseModel):
    run: str
    seq: NonNegativeInt
    contested: Ranges = Ranges()
    """The times, within the spans, of rows in the commits that were not checked."""
    regained: dict[str, Ranges] = {}
    """By epoch, the lost commits that the child has got back."""


class StreamAnswer(BaseModel):
    origins: dict[str, OriginAnswer] = {}
    rollups: dict[str, RollupAnswer] = {}
    archive: ArchiveAnswer | None = None
    reads: list[Read] = Field([], max_length=MAX_READS)


class Restoration(BaseModel):
    """Followed by the rows of one archived file."""

    site: SiteName
    """Their origin. A site that is above it passes them on."""
    commits: dict[str, Ranges]
    """By epoch."""
    stream: StreamName
    identity: Identity
    tags: tuple[str, ...] = ()
    lost_after: NonNegativeInt = 0


class StandIn(BaseModel, frozen=True):
    """The commits that replicas have answered for, as their origin is down or retired."""

    stamp: str = ""
    ranges: Ranges = Ranges()


class Answer(BaseModel):
    """Followed by one payload for each fragment, unless it asks for another attempt."""

    schemas: dict[str, Schemas] = {}
    """Where there are any, the asker's are out of date, and it must plan again."""
    unknown_coverage: bool = False
    needs: NonNegativeInt | None = None
    """The answer would take this many bytes, which is more than it may."""
    streams: dict[str, StreamAnswer] = {}
    missing: dict[str, int | None] = {}
    """Sites further down that did not answer, and up to when their replicas are complete."""
    stand_ins: dict[int, dict[str, StandIn]] = {}
    """By fragment and origin."""
    patched: list[int] = []
    """The fragments whose payloads are patches to the groups that the asker remembers."""
    lists: list[tuple[NonNegativeInt, str, ListToken]] = []
    """The results held for a top-k: fragment, site and token. Their first replies come last."""
    sources: list[Source] = []


class ScanAsk(BaseModel):
    scan: Fragment
    """Only its stream, columns, bounds and skipped sites count."""
    held: dict[str, list[Coverage]] = {}
    """By origin, what the sites above hold."""
    reuses: bool = True
    """Replicas can stand for their origins' rows."""


class SurveyAsk(BaseModel):
    scans: list[ScanAsk]
    allow_partial: bool = False
    timeout_s: float = Field(gt=0)


class Survey(BaseModel):
    """What a subtree's catalogs say of the rows that the scans read, less those held above."""

    size: NonNegativeInt = 0
    """What they would take on the link to the asker."""
    links: dict[str, NonNegativeInt] = {}
    """The same for each site further down, on its own link."""
    spans: list[Span] = Field([], max_length=MAX_SPANS)
    rows_here: NonNegativeInt = 0
    missing: list[str] = []
    stopped: list[str] = []
    """Sites further down whose link carries no bulk for now."""


class DeleteAsk(BaseModel):
    site: SiteName
    stream: StreamName
    times: tuple[int, int] | None = None
    """The first and last microsecond. Without them, the stream itself."""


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
