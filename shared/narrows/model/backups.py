"""A backup is a tar archive: each service's files under its name, and manifests that prove it."""

from datetime import datetime

from pydantic import BaseModel

SITE_MANIFEST = "backup.json"
"""The last member of a whole archive."""
SERVICE_MANIFEST = "CHECKSUMS.json"
"""The last member in each service's folder: the SHA-256 of every other, by its path there."""


class Manifest(BaseModel):
    site: str
    version: str
    taken_at: datetime
    services: list[str]
