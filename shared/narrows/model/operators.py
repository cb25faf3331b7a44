"""The reusable operators that a site has."""

from typing import Literal

from pydantic import BaseModel, Field

from narrows.model.box_terms import Word, Words

OPERATORS_PATH = "/v1/operators"
ENTRY_POINTS = "narrows.operators"


class OperatorInfo(BaseModel, frozen=True):
    name: str
    origin: Literal["package", "image"]
    provider: str
    """The distribution's name, or the image's reference."""
    version: str = ""
    summary: str = ""
    input_format: Words = ()
    output_format: Word | None = None
    error: str | None = None
    """Why it cannot be loaded."""


class Operators(BaseModel):
    operators: list[OperatorInfo] = Field(max_length=10_000)
