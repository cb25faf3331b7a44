"""What a parent has decided about one of its children."""

from typing import Annotated

from pydantic import BaseModel, Field

from narrows.model.names import fold

SITE_RECORD = "site"

Label = Annotated[str, Field(min_length=1, max_length=63)]
Labels = Annotated[dict[Label, Label], Field(max_length=32)]


class SiteRecord(BaseModel, frozen=True, extra="forbid"):
    """The resource's name is the child's. A child needs no record to connect."""

    labels: Labels = {}
    retired: bool = False
    """It is gone for good, with all below it. What was copied from them stays in every answer."""


def folded(labels: Labels) -> set[tuple[str, str]]:
    return {(fold(key), fold(value)) for key, value in labels.items()}


def matches(selector: Labels, labels: Labels) -> bool:
    return folded(selector) <= folded(labels)
