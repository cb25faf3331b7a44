"""Keeps the table in docs/settings.md in step with Settings.

python -m narrows.runtime.settings_table docs/settings.md
"""

import sys
from pathlib import Path

from pydantic import ByteSize
from pydantic.fields import FieldInfo

from narrows.runtime.settings import Settings

_HEADING = "| Setting | Default | Meaning |\n|---|---|---|\n"


def with_current_table(page: str) -> str:
    """`page`, which ends with the table, with that table made anew."""
    rows = [
        f"| `{name}` | {_default(field)} | {field.description} |\n"
        for name, field in Settings.model_fields.items()
    ]
    return page.partition(_HEADING)[0] + _HEADING + "".join(rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    match field.default:
        case None | []:
            return "none"
        case list(items):
            return f"`{','.join(items)}`"
        case ByteSize() as size:
            return f"`{size.human_readable().replace('.0', '')}`"
        case bool(flag):
            return f"`{str(flag).lower()}`"
    return f"`{field.default}`"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_current_table(path.read_text()))
