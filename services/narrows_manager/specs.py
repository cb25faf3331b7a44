"""Reads specs and requests from the JSON or YAML that an operator wrote."""

import re
from typing import Any, ClassVar, TypeVar

import orjson
import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError

from narrows.model.errors import BadInput
from narrows.runtime.http import describe_faults
from narrows_manager.kinds import Kind

M = TypeVar("M", bound=BaseModel)

MAX_SPEC_BYTES = 64 * 1024


class _Loader(yaml.SafeLoader):
    """Refuses aliases, which can expand without bound, and keys that would silently be lost."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases are not supported, so write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key_node, _ in node.value:
            if (key := self.construct_object(key_node)) in seen:
                problem = f"the key {str(key)[:60]!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            seen.add(key)
        return mapping


class _AsTyped(_Loader):
    """Leaves `no`, `007`, `1.10` and `22:00` as text, which a field of another type still reads."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [
            ("tag:yaml.org,2002:null", re.compile("^(~|null|)$")),
            ("tag:yaml.org,2002:int", re.compile("^(0|[1-9][0-9]{0,17})$")),
        ]
    }


def read_spec(kind: Kind, body: bytes, content_type: str) -> dict[str, Any]:
    """The valid spec, with its defaults filled in. May block for as long as YAML takes."""
    return valid_spec(kind, _parse(body, content_type, _Loader), kind.name)


def parse_as_typed(body: bytes) -> object:
    return _parse(body, "", _AsTyped)


def read_json(model: type[M], body: bytes) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise BadInput(f"The request is not valid. {describe_faults(error.errors())}.") from None


def valid_spec(kind: Kind, document: object, what: str) -> dict[str, Any]:
    fields = ", ".join(kind.spec.model_fields)
    if not isinstance(document, dict):
        raise BadInput(f"A {kind.name} is a JSON or YAML object. Its fields are {fields}.")
    try:
        kind.check(spec := kind.spec.model_validate(document))
        return spec.model_dump(mode="json")
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise BadInput(f"The {what} is wrong. {faults}. Its fields are {fields}.") from None
    except PydanticSerializationError:
        raise BadInput(f"The {what} has a value that JSON cannot hold. Correct it.") from None
    except BadInput as error:
        raise BadInput(f"The {what} is wrong. {error.detail}") from None


def _parse(body: bytes, content_type: str, loader: type[_Loader]) -> object:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if "json" in content_type.lower():
            raise BadInput(f"The body is not valid JSON: {error}. Correct it.") from None
    try:
        return yaml.load(body, loader)
    # PyYAML lets many built-in errors through, for a wrong date or tag or for deep nesting.
    except Exception as error:
        reason = " ".join(str(error).split())
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            # Its own message would quote the line, which may hold a secret.
            said = ", ".join(filter(None, [error.context, error.problem]))
            reason = f"{said}, near line {error.problem_mark.line + 1}"
        raise BadInput(f"The body is neither valid JSON nor YAML: {reason}. Correct it.") from None
