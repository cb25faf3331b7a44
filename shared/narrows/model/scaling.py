"""How a pipeline's replicable boxes get more workers, and fewer."""

from typing import Literal

from pydantic import BaseModel


class Scaling(BaseModel, frozen=True, extra="forbid"):
    policy: Literal["threshold", "billing-unit"] = "threshold"
