"""Work that a pipeline's process has done elsewhere: by elastic workers, or at another site."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from narrows_analytics.messages import Design

Doer = Callable[[bytes], Awaitable[bytes]]
"""Answers one box's errands. A NarrowsError that it raises is raised in the task."""


class Agency(Protocol):
    async def described(self, design: Design) -> Design:
        """With what the compiler must know of the boxes that it would take."""

    def hired(self, design: Design) -> AbstractAsyncContextManager[Mapping[str, Doer]]:
        """By box, for as long as one process runs the design."""

    def status(self, pipeline: str) -> dict[str, Any]:
        """Members for the status of the pipeline with this name."""
