"""Shares a query's limit on link bytes among the children that it asks at once."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from narrows.model.errors import NarrowsError
from narrows_datastore.query.terms import PastAllowance, Terms, ViewOutdated

T = TypeVar("T")


async def share_out(
    children: Iterable[str],
    terms: Terms,
    ask: Callable[[str, int], Coroutine[Any, Any, T | PastAllowance | ViewOutdated]],
) -> dict[str, T]:
    """`ask` takes a child and the bytes that it may send.

    Each may send an equal share. Those that need more say how much, and are asked again only if
    all of that fits.
    """
    given, needs = dict[str, T](), dict.fromkeys(children, 0)
    while needs:
        if (spare := terms.max_link_bytes - terms.tally.drawn_bytes - sum(needs.values())) < 0:
            raise terms.past_link_limit(terms.max_link_bytes - spare)
        shares = {name: size + spare // len(needs) for name, size in needs.items()}
        try:
            async with asyncio.TaskGroup() as group:
                tasks = {name: group.create_task(ask(name, size)) for name, size in shares.items()}
        except* NarrowsError as failures:
            raise failures.exceptions[0] from None
        needs = {}
        for name, task in tasks.items():
            if isinstance(outcome := task.result(), ViewOutdated):
                raise outcome
            if isinstance(outcome, PastAllowance):
                needs[name] = max(outcome.needs, shares[name] + 1)
            else:
                given[name] = outcome
    return given
