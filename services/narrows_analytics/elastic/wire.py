"""What a task, the service and a worker say to each other: JSON and Arrow, and never a pickle.

A worker is given a `Job`, and answers with a `Hello`. From then on it is given rows, and answers
each time with three parts: its `Usage`, the columns that the operator adds, and the rows at fault.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from narrows.formats.parts import join_parts
from narrows.model.errors import BadInput

MAX_MESSAGE_BYTES = 8 * 2**20
VERSION: Literal[1] = 1


class Crashed(BadInput):
    """A worker has ended with these rows in hand. Whether they are the cause is not known."""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def before(self, *parts: bytes) -> bytes:
        """As the first part of a message."""
        return b"".join(join_parts([self.model_dump_json().encode(), *parts]))


class Job(Message):
    operator: str
    params: dict[str, JsonValue] = {}
    image: str | None = None
    """Without one, the workers are processes."""
    memory_bytes: int
    number: int = 0


class Hello(Message):
    version: Literal[1] = VERSION
    reads: tuple[str, ...] = ()
    adds: bytes = b""
    """An Arrow schema."""
    error: str | None = None

    @classmethod
    def of_a_crash(cls, error: Crashed) -> "Hello":
        return cls(error=f"The operator crashed as it was made. {error.detail}")


class Usage(Message):
    busy_s: float = Field(ge=0, allow_inf_nan=False)
    cpu_s: float = Field(ge=0, allow_inf_nan=False)
    is_too_large: bool = False
    """Then no part follows."""


class Slice(Message):
    """From a task to the service, before some rows."""

    task: int
    epoch: float
    rows: int
    behind: int
    """The rows of its batch that the task has yet to send."""
    is_again: bool = False


class Advice(Message):
    """From the service to a task, before a worker's answer."""

    workers: int
    is_spared: bool
    """Whether the box is to drop nothing, since more workers can take the load."""
    had_none: bool = False
    """Whether the slice had to wait for a first worker."""
