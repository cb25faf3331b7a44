"""The reusable operators that a site has."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from narrows.model.box_terms import Word, Words
from narrows.model.errors import BadInput

OPERATORS_PATH = "/v1/operators"
ENTRY_POINTS = "narrows.operators"
IMAGE_LABEL = "narrows.operators"
"""The label in which a container image lists its operators, as a JSON array of `Declared`."""
MAX_IN_IMAGE = 256
MAX_LISTED = 10_000
MAX_SUMMARY = 1000


class Declared(BaseModel, frozen=True):
    """What an operator says of itself. Other members are ignored, since images outlive sites."""

    name: str = Field(min_length=1, max_length=255)
    version: str = Field("", max_length=255)
    summary: str = Field("", max_length=MAX_SUMMARY)
    input_format: Words = ()
    output_format: Word | None = None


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
    operators: list[OperatorInfo] = Field(max_length=MAX_LISTED)
    problems: list[str] = []
    """Why some may be missing: an engine that is down, or a label that cannot be read."""


_LABEL = TypeAdapter[list[Declared]](Annotated[list[Declared], Field(max_length=MAX_IN_IMAGE)])


def parse_image_label(image: str, label: str) -> list[OperatorInfo]:
    """The operators of the image with this reference and this value of `IMAGE_LABEL`.

    >>> [one] = parse_image_label("models:2", '[{"name": "anomaly", "input_format": "Vibration"}]')
    >>> one.name, one.provider, one.input_format
    ('anomaly', 'models:2', ('vibration',))
    """
    try:
        declared = _LABEL.validate_json(label)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in fault["loc"])
        raise BadInput(
            f"The label {IMAGE_LABEL}{place} of the image {image} is wrong: {fault['msg']}. "
            'Build it with a JSON array such as [{"name": "anomaly", "version": "1.0"}].'
        ) from error
    return [OperatorInfo(origin="image", provider=image, **dict(one)) for one in declared]
