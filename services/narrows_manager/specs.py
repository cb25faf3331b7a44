"""Reads a resource's spec from the JSON or YAML that an operator wrote."""

from typing import Any

import orjson
import yaml
from pydantic import ValidationError

from narrows.model.errors import BadInput
from narrows.runtime.http import describe_faults
from narrows_manager.kinds import Kind

MAX_SPEC_BYTES = 64 * 1024


class _Loader(yaml.SafeLoader):
    """Refuses aliases, which can expand without bound, and keys that would silently be lost."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases are not supported, so write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError("a key appears twice")
        return mapping


def read_spec(kind: Kind, body: bytes, content_type: str) -> dict[str, Any]:
    """The valid spec, with its defaults filled in. May block for as long as YAML takes."""
    document = _parse(body, content_type)
    fields = ", ".join(kind.spec.model_fields)
    if not isinstance(document, dict):
        raise BadInput(f"A {kind.name} is a JSON or YAML object. Its fields are {fields}.")
    try:
        return kind.spec.model_validate(document).model_dump(mode="json")
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise BadInput(f"The {kind.name} is wrong. {faults}. Its fields are {fields}.") from None


def _parse(body: bytes, content_type: str) -> object:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if "json" in content_type.lower():
            raise BadInput(f"The body is not valid JSON: {error}. Correct it.") from None
    try:
        return yaml.load(body, _Loader)
    # PyYAML lets many built-in errors through, for a wrong date or tag or for deep nesting.
    except Exception as error:
        reason = " ".join(str(error).split())
        raise BadInput(f"The body is neither valid JSON nor YAML: {reason}. Correct it.") from None
