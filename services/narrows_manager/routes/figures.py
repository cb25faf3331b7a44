"""What the manager has gathered: usage, and the key metrics of this site and those below."""

from fastapi import APIRouter, Request, Response

from narrows.backends.metrics import MetricSource
from narrows.model.link import REPORT
from narrows.runtime.auth import grant_of, needs
from narrows_manager.key_metrics import read_key_figures
from narrows_manager.reports import Answer, Reports, SiteReport
from narrows_manager.usage import Total, Usage


class Overview(Answer):
    forwarding_bytes: dict[str, int]
    """By site below: what its uplink would have carried, had every row been forwarded."""


def router(site: str, usage: Usage, reports: Reports, source: MetricSource) -> APIRouter:
    routes = APIRouter(tags=["manager"])

    @routes.get("/v1/usage", dependencies=needs("read"))
    async def read_usage(request: Request) -> dict[str, list[Total]]:
        """What each stream of each child has cost in results and in copies, costliest first."""
        return {"usage": [one for one in usage.totals() if grant_of(request).covers(one.stream)]}

    async def gathered() -> list[SiteReport]:
        figures, children = await read_key_figures(source), await reports.children()
        return [SiteReport(site=site, metrics=figures, children=children), *reports.held()]

    @routes.get("/v1/reports", dependencies=needs("read"))
    async def read_reports() -> Overview:
        """The key metrics of this site, and the latest of each site below it."""
        return Overview.model_construct(
            reports=await gathered(), forwarding_bytes=reports.forwarding_bytes()
        )

    @routes.post(REPORT.path, include_in_schema=False)
    async def report() -> Response:
        answer = Answer.model_construct(reports=await gathered())
        return Response(answer.model_dump_json(exclude_defaults=True))

    return routes
