"""The body of a request that runs a query, and the limits that it may set."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, ClassVar, TypeVar

from fastapi import Request
from pydantic import AfterValidator, BaseModel, ByteSize, Field, ValidationError, field_validator

from narrows.model.durations import typed_duration, typed_moment
from narrows.model.errors import BadInput
from narrows.model.limits import Limits
from narrows.model.quantities import Seconds
from narrows.model.tokens import Token
from narrows.runtime.http import describe_faults, read_body
from narrows.runtime.settings import Settings

Q = TypeVar("Q", bound="Question")

MAX_QUERY_BYTES = 256 * 1024


def _checked_moment(text: str) -> str:
    typed_moment(text)
    return text


Moment = Annotated[str, AfterValidator(_checked_moment)]


class Question(BaseModel, extra="forbid"):
    example: ClassVar[str]
    """The least that a request holds."""

    allow_partial: bool | None = Field(
        None, description="Answer without the sites that are out of reach."
    )
    timeout_s: float | None = Field(None, gt=0, description="A limit below the site's own.")
    max_result_bytes: ByteSize | None = Field(None, gt=0, description="Likewise.")
    max_link_bytes: ByteSize | None = Field(None, gt=0, description="Likewise.")

    def limits(self, token: Token | None, settings: Settings) -> Limits:
        """Its own, or else its token's defaults, within those of the site."""

        def chosen(name: str, most: float) -> float:
            return min(getattr(self, name) or getattr(token, name, None) or most, most)

        partial = self.allow_partial
        return Limits(
            allow_partial=bool(token and token.allow_partial) if partial is None else partial,
            timeout_s=chosen("timeout_s", settings.query_timeout_s),
            max_result_bytes=int(chosen("max_result_bytes", settings.max_result_bytes)),
            max_link_bytes=int(chosen("max_link_bytes", settings.max_query_link_bytes)),
        )


class Lenient(Question):
    """It may allow what summaries cannot give exactly."""

    resolution: Seconds | None = Field(
        None, description="A row may count as at another time in a bucket this wide, such as `1h`."
    )
    max_error: float | None = Field(None, gt=0, lt=1, description="Sketches may be this coarse.")

    def limits(self, token: Token | None, settings: Settings) -> Limits:
        allowed = self.resolution or 0, self.max_error or 0
        return replace(
            super().limits(token, settings), resolution_s=allowed[0], max_error=allowed[1]
        )


class Allowances(Lenient):
    """All that a query may say of how it is to be answered."""

    max_staleness: float | str | None = Field(
        None, description="Skip a link where replicas were complete this recently: 30, or `5m`."
    )

    @field_validator("max_staleness", mode="before")
    @classmethod
    def _in_seconds(cls, given: object) -> float | None:
        if given is None:
            return None
        span = typed_duration(text := str(given))
        with suppress(ValueError):
            if 0 <= (seconds := float(text) if span is None else span.total_seconds()) < math.inf:
                return seconds
        raise ValueError("give seconds, or a span such as 30s, 5m or 2h")

    def limits(self, token: Token | None, settings: Settings) -> Limits:
        return replace(
            super().limits(token, settings), max_staleness_s=float(self.max_staleness or 0)
        )


class SqlQuestion(Question):
    example = '{"sql": "..."}'

    sql: str = Field(pattern="^[^\\x00]*$", description="One SELECT, in DuckDB's dialect.")


async def read_question(request: Request, kind: type[Q], max_bytes: int = MAX_QUERY_BYTES) -> Q:
    try:
        return kind.model_validate_json(await read_body(request, max_bytes))
    except ValidationError as error:
        faults = error.errors()
        needed = {(), *((name,) for name, one in kind.model_fields.items() if one.is_required())}
        is_near = all(fault["loc"][:1] not in needed for fault in faults)
        remedy = "Correct it." if is_near else f"Send {kind.example}."
        raise BadInput(f"The request is not valid. {describe_faults(faults)}. {remedy}") from None


def described(kind: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": whole_schema(kind)}}
    return {"requestBody": {"required": True, "content": content}}


def whole_schema(kind: type[BaseModel]) -> Any:
    """For the OpenAPI document, in which the schema's own references would lead nowhere."""
    schema = kind.model_json_schema(ref_template="{model}")
    definitions = schema.pop("$defs", {})

    def inlined(node: Any) -> Any:
        if isinstance(node, dict):
            node = {**definitions.get(node.get("$ref"), {}), **node}
            return {key: inlined(value) for key, value in node.items() if key != "$ref"}
        return list(map(inlined, node)) if isinstance(node, list) else node

    return inlined(schema)
