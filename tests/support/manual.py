"""The examples in the manual, aimed at a test's site."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language, url="http://127.0.0.1:8420", token="TOKEN"):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    assert found, f"{page} has no {language}"
    port = url.rpartition(":")[2]
    return [text.replace("8420", port).replace("TOKEN", token) for text in found]
