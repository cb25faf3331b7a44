"""What a link may carry."""

from pydantic import BaseModel

LINK_POLICY = "link-policy"
ALLOWANCE = "allowance"


class LinkPolicy(BaseModel, frozen=True, extra="forbid"):
    @property
    def subject(self) -> str:
        """What it governs. No two policies may govern the same."""
        return ""


class Allowance(BaseModel, frozen=True, extra="forbid"):
    pass
