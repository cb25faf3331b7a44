"""Tells the site's health what is wrong with its pipelines."""

import asyncio
from collections.abc import Collection

from narrows_analytics.objectives import missed
from narrows_analytics.running import Running
from narrows_analytics.supervisor import Supervisor


async def keep_reporting(supervisor: Supervisor) -> None:
    health, running = supervisor.means.context.health, supervisor.running.values()
    while True:
        found = {one.name: one.fault for one in running if one.fault}
        found |= {**supervisor.lending.faults(), **supervisor.branches.faults()}
        faults = (f"{name}: {fault}" for name, fault in found.items())
        health.report("pipelines", next(faults, _overload(running)), quietly=True)
        await asyncio.sleep(1)


def _overload(running: Collection[Running]) -> str | None:
    if runs := [one.run for one in running if one.run.figures.is_shedding]:
        reasons = (f" {run.name}: {drops.reason}" for run in runs if (drops := run.drops))
        return f"Load is shed by {', '.join(run.name for run in runs)}.{next(reasons, '')}"
    late = ((one.name, *each) for one in running for each in missed(one.run).items())
    return next((f"{name}: boxes.{box}: {how}" for name, box, how in late), None)
