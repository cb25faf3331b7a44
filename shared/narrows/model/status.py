"""What a site says of its own condition."""

from pydantic import BaseModel


class Status(BaseModel):
    """The answer of `GET /v1/status`."""

    site: str
    version: str
    services: dict[str, bool]
    """Whether each service answers."""
    degraded: dict[str, str]
    """By component, the cause and the remedy."""
