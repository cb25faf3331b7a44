"""How a pipeline's replicable boxes get more workers, and fewer. See docs/scaling.md."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from narrows.model.boxes import Part, Python
from narrows.model.quantities import Span

MAX_WORKERS = 64
DEFAULT_QUEUE_ROWS = 150

_DEFAULT_MOST = 4
_LEAST_MEMORY_BYTES = 64 * 2**20
_LOWER = BeforeValidator(lambda given: str(given).strip().lower().replace("_", "-"))


class Scaling(Part):
    policy: Annotated[Literal["threshold", "billing-unit"], _LOWER] = "threshold"
    workers: Annotated[Literal["processes", "containers"], _LOWER] = "processes"
    """A box with an `image` has containers in any case."""
    least: int = Field(1, ge=0, le=MAX_WORKERS, strict=True)
    most: int | None = Field(None, ge=1, le=MAX_WORKERS, strict=True)
    calm: Span = Field(60, ge=1)
    """How long a worker must have been spare before it may go."""
    unit: Span | None = Field(None, ge=10)
    """The time that a host is paid for at once."""
    memory: ByteSize = ByteSize(512 * 2**20)

    @model_validator(mode="before")
    @classmethod
    def _is_by_name(cls, given: object) -> object:
        if isinstance(given, bool):
            raise ValueError("to let a box scale, give it `replicable: true`")
        return given

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.most is not None and self.least > self.most:
            raise ValueError(f"`least` is {self.least}, which is above `most`, {self.most}")
        if self.policy == "billing-unit" and self.unit is None:
            raise ValueError("give the `unit` that a host is paid by, such as 1h")
        if self.memory < _LEAST_MEMORY_BYTES:
            raise ValueError("give a `memory` of at least 64MiB, with its unit")
        return self

    def bounds(self, box: Python) -> tuple[int, int]:
        """The least and the most workers. A box that cannot be shared out has one."""
        if not scales(box):
            return 1, 1
        return self.least, self.most or max(self.least, _DEFAULT_MOST)


def scales(box: Python) -> bool:
    """A key must stay with its instance, which workers that come and go cannot promise."""
    return bool(box.replicable) and not (box.by or box.stateful)
