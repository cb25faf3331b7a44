"""Users' files into streams. docs/import.md says what is recognised.

A file is read three times, a block at a time: to decide how it is written, to check every row and
compare it with earlier imports, and to send the rows that are new.
"""

from narrows.importer.options import ImportOptions
from narrows.importer.run import Import, read_file

__all__ = ["Import", "ImportOptions", "read_file"]
