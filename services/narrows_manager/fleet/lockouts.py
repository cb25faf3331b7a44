"""Refuses what a parent wants where it would stop this site, and no trial would notice."""

import asyncio

from prometheus_client.parser import text_string_to_metric_families
from rich.filesize import decimal

from narrows.algorithms.budget import IDLE_BYTES_PER_HOUR
from narrows.model.errors import BadInput
from narrows.model.link import Budget
from narrows.model.link_policy import SUPPOSED_BUDGET_PATH, LinkPolicy
from narrows.runtime.peers import Peers

_ANSWER_WITHIN_S = 10


async def check_uplink_policy(peers: Peers, name: str, policy: LinkPolicy) -> None:
    """A site that has hung up for its own policy cannot be sent a corrected plan."""
    if not (policy.uplink and (policy.daily_budget or policy.monthly_budget)):
        return
    budget = await peers.fetch(
        "broker",
        SUPPOSED_BUDGET_PATH,
        Budget,
        method="POST",
        json=policy.model_dump(mode="json"),
        within_s=_ANSWER_WITHIN_S,
    )
    for period in budget.periods:
        if period.limit_bytes - period.used_bytes < IDLE_BYTES_PER_HOUR:
            raise BadInput(
                f"The link-policy {name!r} would cut the site off: its uplink has used "
                f"{decimal(period.used_bytes)} of {decimal(period.limit_bytes)} this "
                f"{period.name}. Raise the budget, or apply the plan again after "
                f"{period.resets_at:%Y-%m-%dT%H:%M:%SZ}."
            )


async def check_min_free_bytes(peers: Peers, least: int) -> None:
    if not peers.has("datastore"):
        return
    metrics = await peers.request("datastore", "/metrics", within_s=_ANSWER_WITHIN_S)
    free = await asyncio.to_thread(_free_bytes, metrics.text)
    if free is not None and free < least:
        raise BadInput(
            f"The setting min_free_bytes ({decimal(least)}) would stop all writes, as the "
            f"datastore's disk has {decimal(free)} free. Lower it."
        )


def _free_bytes(metrics: str) -> int | None:
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples if family.name == "narrows_disk_free_bytes" else ():
            if sample.labels["service"] == "datastore":
                return int(sample.value)
    return None
