"""What services say to each other about a top-k. See docs/formats/topk.md."""

from collections import Counter
from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, NonNegativeInt, PositiveInt

from narrows.model.limits import Limits
from narrows.model.names import ColumnName, StreamName
from narrows.model.sources import Source

MAX_K = 10_000
MAX_KEY_COLUMNS = 16
MAX_HOLD_S = 600
SALTS = 2**16

LISTS_PATH = "/internal/lists"
"""The datastore's. It holds the first round."""
FINISH_PATH = "/internal/topk"
"""The topk service's. It holds the later rounds of a SQL query."""
LINK_BYTES_HEADER = "narrows-link-bytes"

Algorithm = Literal["certified", "naive", "tput", "xput", "1pa", "2pa", "1pa/wc", "2pa/wc"]
ListToken = Annotated[str, Field(pattern="^[A-Za-z0-9_-]{8}$")]


class Opening(BaseModel, frozen=True):
    """The first round's request, which is by position."""

    k: int = Field(ge=1, le=MAX_K)
    algorithm: Algorithm = "certified"
    error_budget: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The mean rank error that `1pa` and `2pa` choose their depth for."""
    depth: PositiveInt | None = None
    """In place of the algorithm's own."""
    min_keys: NonNegativeInt = 0
    """A shorter list goes whole."""
    salt: int = Field(0, ge=0, lt=SALTS)
    hash_bits: int = Field(32, ge=1, le=32)
    hold_s: float = Field(60, gt=0, le=MAX_HOLD_S)


class HeldList(BaseModel, frozen=True):
    site: str
    token: ListToken
    covers: dict[str, int | None] = {}
    """The sites that are missing if it is lost, and up to when replicas then answer for each."""


class Progress(BaseModel):
    """What a top-k has taken so far."""

    rounds: PositiveInt = 1
    items: NonNegativeInt = 0
    links: Counter[str] = Counter()
    """The bytes in both directions, by child."""
    drawn_bytes: NonNegativeInt = 0
    """Those that count towards the limit."""
    missing: dict[str, int | None] = {}
    sources: list[Source] = []

    @property
    def link_bytes(self) -> int:
        return self.links.total()


class Opened(BaseModel):
    """The first round's outcome. The rows known whole follow it, and then each list's reply."""

    stream: str
    opening: Opening
    lists: list[HeldList] = []
    limits: Limits
    """With the time that is left."""
    progress: Progress


class Selection(BaseModel, frozen=True):
    """The sums of `summed`, or else the counts, for each key."""

    stream: StreamName
    keys: tuple[ColumnName, ...] = Field(min_length=1, max_length=MAX_KEY_COLUMNS)
    summed: ColumnName | None = None
    where: str | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class ListsAsk(BaseModel):
    selection: Selection
    opening: Opening
    limits: Limits
    asker: str
    streams: frozenset[str] | None = None
    """The only ones that the asker may read, by folded name."""


class RoundAsk(BaseModel):
    """Followed by the requests for each list."""

    stream: str
    lists: list[tuple[str, ListToken]]
    """Each one's site and token."""
    timeout_s: float = Field(gt=0)
    max_bytes: NonNegativeInt


class Lost(NamedTuple):
    site: str
    reason: str


class RoundAnswer(BaseModel):
    """Followed by the replies of each list, which are empty for one that is lost."""

    lost: list[Lost] = []
    needs: NonNegativeInt | None = None
    """The replies would take this many bytes, which is more than they may. None follow."""
