"""What a user may settle about how a table is read."""

from dataclasses import dataclass
from typing import Literal

from narrows.model.names import fold

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
RepeatedHour = Literal["earlier", "later", "order"]
SkippedHour = Literal["forward", "drop"]


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is left at None is worked out from the input, or refused as ambiguous."""

    encoding: str = "utf-8"
    separator: str | None = None
    header_line: int | None = None
    column_names: tuple[str, ...] = ()
    """The names, for a table that has no header."""
    skip_lines: frozenset[int] = frozenset()
    drop: tuple[str, ...] = ()
    """Columns to leave out."""
    decimal: DecimalMark | None = None
    nulls: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    time_columns: tuple[str, ...] = ()
    """One column, or a date column and a clock column."""
    time_format: str | None = None
    date_order: DateOrder | None = None
    timezone: str | None = None
    """It and the next three are also parameters of a write. `LocalTimeDecoder` applies them."""
    repeated_hour: RepeatedHour | None = None
    """Which passing a local time means where the clocks go back. `order` asks the rows' order."""
    skipped_hour: SkippedHour | None = None
    """What becomes of a row whose local time the clocks jump over."""
    closing_midnight: bool = False
    """00:00 bears the date of the day that it ends."""
    precision: str | None = None
    last_line: Literal["keep", "hold"] | None = None
    """What to do with a file's last line when no line end follows it."""
    is_file: bool = True
    """A file's user sees what was decided, and has flags. The sender of a body has neither."""

    def drops(self, name: str) -> bool:
        return any(fold(name) == fold(dropped) for dropped in self.drop)

    def remedy(self, *, file: str, body: str) -> str:
        return file if self.is_file else body
