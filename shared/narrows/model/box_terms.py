"""What any box may say of where and how it runs. See docs/placement.md."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from narrows.model.fleet import Selector
from narrows.model.outside import Webhook
from narrows.model.quantities import Span

MAX_BATCH_WAIT_S = 3600


def _as_selector(given: object) -> object:
    is_word = isinstance(given, str) and given.lower() == "all"
    return {"sites": given} if isinstance(given, str | int | list) and not is_word else given


def _lower(given: object) -> object:
    return given.strip().lower().replace("_", "-") if isinstance(given, str) else given


Where = Annotated[Selector, BeforeValidator(_as_selector)]
Word = Annotated[str, BeforeValidator(_lower), Field(pattern="^[a-z0-9][a-z0-9./+-]{0,63}$")]
"""A pool or a format, in lower case."""
Words = Annotated[
    tuple[Word, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(max_length=32),
]


def unless_set(default: Any = None, **limits: Any) -> Any:
    """A field that is not written out while it has its default."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


class Transfer(BaseModel, frozen=True, extra="forbid"):
    """Rows cross a link once so many wait, or the first has waited so long."""

    rows: int | None = Field(None, ge=1, le=10**7)
    every: Span = Field(60, le=MAX_BATCH_WAIT_S)

    @model_validator(mode="before")
    @classmethod
    def _from_a_word(cls, given: object) -> object:
        if _lower(given) == "stream":
            return {"every": 0}
        if not (given and isinstance(given, dict | Transfer)):
            raise ValueError("write `stream`, or a micro-batch such as {rows: 50, every: 10s}")
        return given


Remedy = Literal["redeploy-box", "redeploy-pipeline", "fallback", "nothing"]


class OnFailure(BaseModel, frozen=True, extra="forbid"):
    """What is done when the site of a box is lost."""

    do: Annotated[Remedy, BeforeValidator(_lower)] = "redeploy-box"
    notify: Webhook | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_word(cls, given: object) -> object:
        return {"do": given} if isinstance(given, str) else given

    @property
    def redeploys(self) -> bool:
        return self.do in ("redeploy-box", "redeploy-pipeline")


class Terms(BaseModel):
    at: Where | None = unless_set()
    """The sites that may run it. A source reads at each of them."""
    pool: Word | None = unless_set()
    input_format: Words = unless_set(())
    output_format: Word | None = unless_set()
    response_time: Span | None = unless_set(gt=0)
    queue_length: int | None = unless_set(ge=1, le=10**9)
    """In rows."""
    stateful: bool | None = unless_set()
    replicable: bool | None = unless_set()
    """True lets it scale, and False keeps it to one instance in the whole fleet."""
    transfer: Transfer = unless_set(Transfer(every=0))
    on_failure: OnFailure = unless_set(OnFailure())
