"""What the owner of a pipeline asks of a site's manager. See docs/formats/spread.md."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from narrows.model.sites import Labels
from narrows.model.spread import Share, ShareCheck, SurveyAsk

MAX_MESSAGE_BYTES = 8 * 2**20
WITHIN_S = 60.0


class AskLabels(BaseModel):
    ask: Literal["labels"] = "labels"


class Labelled(BaseModel):
    children: dict[str, Labels] = {}


class AskSurvey(SurveyAsk):
    ask: Literal["survey"] = "survey"


class AskCheck(ShareCheck):
    ask: Literal["check"] = "check"


class Apply(BaseModel):
    """The share travels only to a site that lacks the one with `digest`."""

    ask: Literal["apply"] = "apply"
    name: str
    digest: str
    share: Share | None = None


class Withdraw(BaseModel):
    ask: Literal["withdraw"] = "withdraw"
    name: str


class Done(BaseModel):
    pass


Ask = AskLabels | AskSurvey | AskCheck | Apply | Withdraw


class Addressed(BaseModel):
    site: str
    body: Annotated[Ask, Field(discriminator="ask")]
