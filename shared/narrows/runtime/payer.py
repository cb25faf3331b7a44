"""The token whose share of the links' budgets pays for the calls of the current request."""

from contextvars import ContextVar

payer: ContextVar[str | None] = ContextVar("payer", default=None)
