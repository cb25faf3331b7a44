"""Reads specs and requests from the JSON or YAML that an operator wrote."""

from typing import Any

import orjson
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from narrows.formats.documents import parse_document
from narrows.model.errors import BadInput
from narrows.runtime.http import describe_faults
from narrows_manager.kinds import Kind


def read_spec(kind: Kind, body: bytes, content_type: str) -> dict[str, Any]:
    """The valid spec, with its defaults filled in. May block for as long as YAML takes."""
    return valid_spec(kind, parse_document(body, content_type), kind.name)


def valid_spec(kind: Kind, document: object, what: str) -> dict[str, Any]:
    fields = ", ".join(kind.spec.model_fields)
    if not isinstance(document, dict):
        raise BadInput(f"A {kind.name} is a JSON or YAML object. Its fields are {fields}.")
    try:
        kind.check(spec := kind.spec.model_validate(document))
        orjson.dumps(dumped := spec.model_dump(mode="json"))
        return dumped
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise BadInput(f"The {what} is wrong. {faults}. Its fields are {fields}.") from None
    except (PydanticSerializationError, orjson.JSONEncodeError):
        raise BadInput(f"The {what} has a value that JSON cannot hold. Correct it.") from None
    except BadInput as error:
        raise BadInput(f"The {what} is wrong. {error.detail}") from None
