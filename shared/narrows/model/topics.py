"""MQTT topic filters in which `{name}` is a wildcard whose level becomes a tag.

>>> Pattern.of("plant/{line}/+").filter
'plant/+/+'
>>> Pattern.of("plant/{line}/+").tags("plant/a/press")
{'line': 'a', '_topic': 'plant/a/press'}
"""

import re
from typing import NamedTuple, Self

from narrows.model.errors import BadInput
from narrows.model.names import check_column_name, fold

TOPIC = "_topic"
"""The tag that keeps topics apart where no named level does."""

_NAMED = re.compile(r"\{\{? *+((?: *+[^{} ]++)++) *+\}\}?")


class Pattern(NamedTuple):
    levels: tuple[str, ...]
    names: dict[int, str]
    """By the number of their level."""

    @classmethod
    def of(cls, text: str) -> Self:
        """Raises ValueError."""
        levels, names = text.split("/"), dict[int, str]()
        if not text.isprintable() or levels[0] == "$share":
            raise ValueError("a topic has no control character, and is not a shared subscription")
        for number, level in enumerate(levels):
            if named := _NAMED.fullmatch(level):
                try:
                    levels[number], names[number] = "+", check_column_name(named[1])
                except BadInput as error:
                    raise ValueError(error.detail) from None
            elif set(level) & set("+#{}") and level not in ("+", "#"):
                raise ValueError(f"in {text!r}, a +, # or {{name}} must be a whole level")
        if "#" in levels[:-1]:
            raise ValueError(f"in {text!r}, # must come last")
        if len(set(map(fold, names.values()))) < len(names):
            raise ValueError(f"{text!r} names two levels alike")
        return cls(tuple(levels), names)

    @property
    def filter(self) -> str:
        return "/".join(self.levels)

    def tags(self, topic: str) -> dict[str, str] | None:
        """None for a topic that does not match."""
        levels = topic.split("/")
        if not _meet(self.levels, tuple(levels)):
            return None
        tags = {name: levels[number] for number, name in self.names.items()}
        wildcards = sum(level in ("+", "#") for level in self.levels)
        return tags | {TOPIC: topic} if wildcards > len(self.names) else tags

    def overlaps(self, other: "Pattern") -> bool:
        return _meet(self.levels, other.levels)


def _meet(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Whether some topic matches both. No wildcard matches a first level that begins with $."""
    if one[0].startswith("$") != other[0].startswith("$"):
        return False
    for left, right in zip(one, other, strict=False):
        if "#" in (left, right):
            return True
        if left != right and "+" not in (left, right):
            return False
    return (*one[len(other) :], *other[len(one) :]) in ((), ("#",))
