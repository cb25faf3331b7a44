"""The fenced blocks of the README and of the pages in docs/."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str = field(compare=False)
    text: str = field(compare=False)

    def __repr__(self):
        return f"{self.page}:{self.line} ({self.text.strip().splitlines()[0][:60]})"

    def value(self):
        """What its JSON or YAML holds."""
        return (json.loads if self.language == "json" else yaml.safe_load)(self.text)

    def exchanges(self):
        """Each command of a `console` block, with the output that is shown for it."""
        return re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", self.text, re.M)


@cache
def blocks_of(page):
    text = PAGES[page].read_text()
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in _FENCED.finditer(text)
    ]


def block(page, words, language=None):
    """The page's one block that is `words`, or else its one that contains them."""
    found = [b for b in blocks_of(page) if words in b.text and language in (None, b.language)]
    found = [b for b in found if b.text.strip() == words] or found
    assert len(found) == 1, f"{len(found)} blocks of {page} contain {words!r}: {found}"
    return found[0]
