"""What a service is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from fastapi import APIRouter
from prometheus_client import CollectorRegistry, Gauge
from starlette.types import ASGIApp

from narrows.runtime.backup import Snapshot, small_files
from narrows.runtime.drain import Drain
from narrows.runtime.health import Health
from narrows.runtime.http import ErrorForm
from narrows.runtime.keyring import Keyring
from narrows.runtime.resources import Consumer


@dataclass(frozen=True)
class Context(Consumer):
    """`folder` is the service's own, and is locked against other processes."""

    metrics: CollectorRegistry
    backlog: Gauge
    """By topic, what a service has yet to publish on the bus."""
    health: Health
    keyring: Keyring
    drain: Drain


@dataclass(frozen=True)
class Service:
    """Returned by the `create(context)` that a `narrows.services` entry point names.

    `create` runs before the event loop and may block, to recover its files. `running` is entered
    before the first request and left after the last. Each route that is not under /internal states
    the scope that it `needs`.
    """

    router: APIRouter
    running: Callable[[], AbstractAsyncContextManager[None]]
    error_forms: Mapping[str, ErrorForm] = field(default_factory=dict)
    """By path, for routes of a protocol that has no problem details."""
    snapshot: Snapshot = small_files
    open_paths: Sequence[str] = ()
    """Patterns, with `*` for any text, of the paths that need no token."""
    shortcut: Callable[[ASGIApp], ASGIApp] | None = None
    """Middleware that sees each request once its caller is known, and before any route."""
