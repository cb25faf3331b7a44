"""The JSON or YAML that an operator wrote."""

import re
from typing import Any, ClassVar

import orjson
import yaml

from narrows.model.errors import BadInput

MAX_SPEC_BYTES = 64 * 1024

_OCTAL_OR_BASE_60 = re.compile(r"[-+]?(0[0-9_]+|[0-9_]+(:[0-9]+)+(\.[0-9_]*)?)")
_NEEDS_QUOTES = re.compile(rb"""[:-] +(\{\{|"[^"]*" +[^\s#,}\]])""")


class _Loader(yaml.SafeLoader):
    """Refuses aliases, which can expand without bound, and keys that would silently be lost."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases are not supported, so write the value out")
        return super().compose_node(parent, index)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """YAML 1.1 would make 32 of `040`, and 90 of `1:30`. They stay text."""
        if kind is yaml.ScalarNode and _OCTAL_OR_BASE_60.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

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


def parse_document(body: bytes, content_type: str) -> object:
    """May block for as long as YAML takes."""
    return _parse(body, content_type, _Loader)


def parse_as_typed(body: bytes) -> object:
    return _parse(body, "", _AsTyped)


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
        reason, remedy = " ".join(str(error).split()), "Correct it."
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            # Its own message would quote the line, which may hold a secret.
            said = ", ".join(filter(None, [error.context, error.problem]))
            reason = f"{said}, near line {error.problem_mark.line + 1}"
            remedy = _remedy(body, error.problem_mark.line, error.problem or "") or remedy
        raise BadInput(f"The body is neither valid JSON nor YAML: {reason}. {remedy}") from None


def _remedy(body: bytes, line: int, problem: str) -> str | None:
    lines = body.splitlines()
    if len(lines) == 1 and problem.startswith("mapping values"):
        return "It has no line breaks. With curl, send a file by --data-binary, and not -d."
    if any(map(_NEEDS_QUOTES.search, lines[line : line + 1])):
        return "If a value begins with {{ or a quoted name, put all of it in single quotes."
    return None
