"""Bodies for other programs, with `{{ name }}` where a value goes. A value never becomes syntax.

>>> fill({"text": "{{ pump }} is at {{ t }}", "t": "{{ t }}"}, {"pump": '"a"', "t": 81.5}).content
b'{"text":"\\\\"a\\\\" is at 81.5","t":81.5}'
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from narrows.model.errors import BadInput
from narrows.model.names import fold

_PLACE = re.compile(r"\{\{ *+((?: *+[^{} ]++)*+) *+\}\}")


class Body(NamedTuple):
    content: bytes
    content_type: str


def as_json(value: object) -> Body:
    return Body(orjson.dumps(value, default=str, option=orjson.OPT_UTC_Z), "application/json")


def check_template(
    template: object, names: Collection[str] | None, also: Iterable[str] = ()
) -> None:
    """Without `names`, any name will do. Those in `also` will too, and are not suggested."""
    known = set(map(fold, (*(names or ()), *also)))
    for name in names_in(tree := _tree(template)):
        if names is not None and fold(name) not in known:
            raise BadInput(f"The body names {name[:60]!r}. It can name {', '.join(names)}.")
    if isinstance(tree, str) and re.match(r"\s*(\[|\{[^{])", tree):
        raise BadInput("The body looks like JSON, and is not. Put each {{ name }} within quotes.")


def fill(template: object, values: Mapping[str, object]) -> Body:
    """Text gives plain text. All else gives JSON, where a name alone keeps its value's type."""
    by_name = {fold(name): value for name, value in values.items()}

    def in_text(found: re.Match[str]) -> str:
        value = orjson.loads(written := as_json(by_name.get(fold(found[1]))).content)
        return value if isinstance(value, str) else written.decode()

    def filled(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: filled(value) for key, value in part.items()}
        if isinstance(part, list):
            return list(map(filled, part))
        if not isinstance(part, str):
            return part
        alone = _PLACE.fullmatch(part)
        return by_name.get(fold(alone[1])) if alone else _PLACE.sub(in_text, part)

    if isinstance(tree := _tree(template), str):
        return Body(_PLACE.sub(in_text, tree).encode(), "text/plain; charset=utf-8")
    return as_json(filled(tree))


def _tree(template: object) -> object:
    """JSON that was given as text is still JSON, or a value could end its quotes."""
    if isinstance(template, str) and template.lstrip()[:1] in ("{", "["):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(template)
    return template


def lone_name(template: object) -> str | None:
    """If the template is one name and nothing else."""
    found = _PLACE.fullmatch(template) if isinstance(template, str) else None
    return found[1] if found else None


def names_in(part: object) -> Iterator[str]:
    if isinstance(part, str):
        yield from _PLACE.findall(part)
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from names_in(inner)
