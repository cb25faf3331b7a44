"""What the flags of `narrows import` settle."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from narrows.formats.rows.options import ReadOptions
from narrows.model.schema import Identity

FileFormat = Literal["csv", "tsv", "json", "ndjson", "parquet", "xlsx", "line-protocol"]


@dataclass(frozen=True)
class ImportOptions(ReadOptions):
    stream: str | None = None
    format: FileFormat | None = None
    sheet: str | None = None
    identity: Identity | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    tag_columns: tuple[str, ...] = ()
    file_tag: str | None = None
    """The tag that holds the file's name."""
    rename: Mapping[str, str] = field(default_factory=dict)
    """Applied first: other options use the new names."""
    arrival_time: bool = False
    """The rows have no time, and get that of the import."""
    as_new: bool = False
    """The file is not an edited or earlier copy of one imported before, however it looks."""

    def value_flags(self) -> dict[str, int]:
        """A checksum for each flag that is given and bears on how values are stored."""
        given = {
            "--null": sorted(set(self.nulls)),
            "--decimal": self.decimal,
            "--text": sorted(set(self.text_columns)),
            "--number": sorted(set(self.number_columns)),
            "--drop": sorted(set(self.drop)),
            "--rename": sorted(self.rename.items()),
            "--tag-column": sorted(set(self.tag_columns)),
            "--repeated-hour": self.repeated_hour,
            "--skipped-hour": self.skipped_hour,
            "--closing-midnight": self.closing_midnight,
        }
        # Short, since a checkpoint holds at most 1,024 characters.
        return {
            flag: zlib.crc32(ascii(value).encode()) % 10**6
            for flag, value in given.items()
            if value
        }
