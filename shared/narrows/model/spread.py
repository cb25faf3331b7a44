"""What sites tell one another to run one pipeline together. See docs/formats/spread.md."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from narrows.model.fleet import Reason, digest_of
from narrows.model.operators import OperatorInfo
from narrows.model.pipelines import Pipeline
from narrows.model.retention import Privacy
from narrows.model.schema import StreamSchema

CHECK_PATH = "/internal/placement-check"
"""The manager's. The others are the analytics service's."""
SURVEY_PATH, TYPES_PATH = "/internal/spread/survey", "/internal/spread/types"
CHECK_SHARE_PATH = "/internal/spread/check"

Schema = str
"""A table without rows, in the link's encoding and then in Base64."""


_Measure = Annotated[float, Field(ge=0, le=1e12)]


class Measures(BaseModel):
    """By instance."""

    rates: dict[str, _Measure] = {}
    """Of sources, in rows a second."""
    selectivities: dict[str, _Measure] = {}


class Interface(BaseModel, frozen=True):
    """Of a Python operator, as it is made with a box's `params`."""

    reads: tuple[str, ...]
    adds: Schema


class Survey(BaseModel):
    """What one site has of all that a pipeline names."""

    streams: dict[str, StreamSchema] = {}
    positions: dict[str, str] = {}
    """By source, as `streams` is: the end of its change feed."""
    tables: dict[str, Schema] = {}
    """By folded name."""
    interfaces: dict[str, Interface] = {}
    operators: dict[str, OperatorInfo] = {}
    unable: dict[str, Reason] = {}
    """By box, as the two before are: why it cannot run there."""
    privacy: list[Privacy] = []
    measures: Measures = Measures()


class SurveyAsk(BaseModel):
    name: str
    pipeline: Pipeline


class Shape(BaseModel, frozen=True):
    """Of the rows that a box gives."""

    columns: Schema
    wanted: tuple[str, ...]
    """Those that anything reads."""
    revised: bool
    row_bytes: float
    """On a link, roughly."""


class Findings(BaseModel):
    """The surveys of all sites, as one."""

    streams: dict[str, StreamSchema] = {}
    tables: dict[str, Schema] = {}
    interfaces: dict[str, Interface] = {}


class TypesAsk(BaseModel):
    pipeline: Pipeline
    findings: Findings


class Types(Findings):
    shapes: dict[str, Shape] = {}
    """By box."""


class Outset(BaseModel, frozen=True):
    """Where an instance of a source begins, unless it has begun."""

    stream: str
    after: str | None = None
    since: int | None = None


class Share(BaseModel, frozen=True):
    """What one site needs to know of a pipeline: what is placed there, and below it."""

    owner: str
    """The site where it was submitted, which has its outputs."""
    creation: str
    """It differs for a pipeline that is deleted and made anew."""
    pipeline: Pipeline
    types: Types
    outsets: dict[str, Outset] = {}
    lanes: dict[str, tuple[str, ...]]
    """For each box that has an instance for each site: those sites, as far as they are here."""
    via: dict[str, str] = {}
    """For each such site below, the child that leads to it."""
    here: tuple[str, ...] = ()
    below: dict[str, str] = {}
    """For each instance below, the child that leads to it."""
    workers: dict[str, tuple[str, ...]] = {}
    """For an instance here that is lent out: the child to run it, and those that stand by."""
    able: tuple[str, ...] = ()
    """The boxes that this site may run for a child that has yet to take them on."""

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump(mode="json"))


class ShareCheck(BaseModel):
    name: str
    share: Share


SiteProgress = Literal["applied", "pending", "failed"]


class Deployed(BaseModel):
    state: SiteProgress
    reason: Reason | None = None


class Placed(BaseModel):
    """Where one instance runs."""

    box: str
    lane: str | None = Field(None, description="The site whose rows it has, if only one's.")
    site: str
    standby: list[str] = []
    why: str
    bytes_per_s: float = Field(0, description="What it is expected to put on links.")

    @property
    def instance(self) -> str:
        return self.box if self.lane is None else f"{self.box}@{self.lane}"


class Placement(BaseModel):
    state: Literal["applied", "pending", "failed", "rolled back"]
    reason: str | None = None
    sites: dict[str, Deployed] = {}
    boxes: list[Placed] = []
    bytes_per_s: float = 0
    measured: bool = False
    """Whether rates and selectivities were measured, or are all assumed."""
    lost: list[str] = []
    left_out: dict[str, str] = {}
    """By site, why it has stopped taking part, or cannot begin."""


def share_name(pipeline: str, owner: str, site: str) -> str:
    """Two owners may choose one name."""
    return pipeline if owner == site else f"{pipeline}@{owner}"


def fallback_name(pipeline: str) -> str:
    return f"{pipeline} (fallback)"
