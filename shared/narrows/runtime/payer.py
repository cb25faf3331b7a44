"""The token whose share of the links' budgets pays for the calls of the current request."""

from contextvars import ContextVar

from starlette.requests import Request

payer: ContextVar[str | None] = ContextVar("payer", default=None)


def paying() -> dict[str, str]:
    """The parameters that tell another service of this site who pays."""
    return {"payer": name} if (name := payer.get()) else {}


def pay_as_told(request: Request) -> None:
    """For an internal route. No parameter crosses a link."""
    payer.set(request.query_params.get("payer"))
