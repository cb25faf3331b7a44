"""What the manager has gathered: usage, and the key metrics of this site and those below."""

from fastapi import APIRouter, Request, Response

from narrows.backends.metrics import MetricSource
from narrows.model.link import REPORT
from narrows.runtime.auth import grant_of, needs
from narrows_manager.key_metrics import read_key_figures
from narrows_manager.reports import Answer, Reports, SiteReport
from narrows_manager.usage import Total, Usage


def router(site: str, usage: Usage, reports: Reports, source: MetricSource) -> APIRouter:
    routes = APIRouter(tags=["manager"])

    @routes.get("/v1/usage", dependencies=needs("read"))
    async def read_usage(request: Request) -> dict[str, list[Total]]:
        """What each stream of each child has cost in results and in copies, costliest first."""
        return {"usage": [one for one in usage.totals() if grant_of(request).covers(one.stream)]}

    @routes.get("/v1/reports", dependencies=needs("read"))
    async def read_reports() -> Answer:
        """The key metrics of this site, and the latest of each site below it."""
        figures, children = await read_key_figures(source), await reports.children()
        own = SiteReport(site=site, metrics=figures, children=children)
        return Answer.model_construct(reports=[own, *reports.held()])

    @routes.post(REPORT.path, include_in_schema=False)
    async def report() -> Response:
        return Response((await read_reports()).model_dump_json(exclude_defaults=True))

    return routes
