"""The Python client of a site's REST API. docs/python.md is its manual.

What `__all__` lists is public. Importing it loads none of Arrow, pandas and Polars.
"""

from narrows.client._answer import Answer, IncompleteAnswer, Stats
from narrows.client._client import Client
from narrows.client._connection import stream_path as stream_path
from narrows.client._sql import Name
from narrows.client._writing import Written
from narrows.model.errors import BadInput, NarrowsError, Unavailable

__all__ = [
    "Answer",
    "BadInput",
    "Client",
    "IncompleteAnswer",
    "Name",
    "NarrowsError",
    "Stats",
    "Unavailable",
    "Written",
]
