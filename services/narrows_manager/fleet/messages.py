"""What a manager asks of a child's manager, and the call that carries it."""

from typing import Annotated, Literal, TypeVar

import orjson
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from narrows.model.errors import NarrowsError
from narrows.model.fleet import Orders, Selector, Standing
from narrows.model.link import MANAGE
from narrows.model.logs import LogFilter
from narrows.model.requirements import Need
from narrows.model.tokens import Sha256
from narrows.runtime import request_ids
from narrows.runtime.remote import Remote

M = TypeVar("M", bound=BaseModel)

MAX_MESSAGE_BYTES = 2**20
ANSWER_WITHIN_S = 60.0


class _Ask(BaseModel):
    ask: str
    within_s: float = Field(ANSWER_WITHIN_S, gt=0, le=ANSWER_WITHIN_S)

    @property
    def onward_s(self) -> float:
        """For the next tier down, so that this one can still say which site was silent."""
        return self.within_s * 0.8


class Follow(_Ask):
    """The orders travel only where the child does not have those with `digest`."""

    ask: Literal["follow"] = "follow"
    digest: str
    orders: Orders | None = None


class Followed(BaseModel):
    standing: Standing | None = None
    """None asks for the orders."""


class Preview(_Ask):
    ask: Literal["preview"] = "preview"
    orders: Orders


class Require(_Ask):
    """All the requirements for the child's branch. They travel as orders do, but apart from them.

    So a child of an older release still follows the plan, and they never change how it stands.
    """

    ask: Literal["require"] = "require"
    digest: str
    needs: list[Need] | None = None


class Required(BaseModel):
    has_them: bool = False


class Judge(_Ask):
    ask: Literal["judge"] = "judge"
    need: Need


class NextSecret(_Ask):
    ask: Literal["next-secret"] = "next-secret"


class SwitchSecret(_Ask):
    ask: Literal["switch-secret"] = "switch-secret"
    sha256: Sha256


class StatesBelow(_Ask):
    ask: Literal["states-below"] = "states-below"


class RotateBelow(_Ask):
    ask: Literal["rotate-below"] = "rotate-below"
    select: Selector


class StatusOf(_Ask):
    ask: Literal["status"] = "status"
    site: str


class LogsOf(_Ask):
    ask: Literal["logs"] = "logs"
    site: str
    wanted: LogFilter


Ask = (
    Follow
    | Preview
    | Require
    | Judge
    | NextSecret
    | SwitchSecret
    | StatesBelow
    | RotateBelow
    | StatusOf
    | LogsOf
)
ASK = TypeAdapter[Ask](Annotated[Ask, Field(discriminator="ask")])


async def ask_child(remote: Remote, child: str, ask: Ask, answer: type[M]) -> M:
    """Raises the child's own error, or SiteUnreachable."""
    body = orjson.dumps(ask.model_dump(mode="json", exclude_defaults=True) | {"ask": ask.ask})
    # With a request id, the child finishes its answer before it restarts.
    with request_ids.working_on(request_ids.current() or request_ids.new()):
        async with remote.call(child, MANAGE, body, timeout_s=ask.within_s) as reply:
            content = await reply.read(MAX_MESSAGE_BYTES)
    try:
        return answer.model_validate_json(content)
    except ValidationError:
        raise NarrowsError(f"Site {child!r} gave an answer that this one cannot read.") from None
