"""Putting routers together."""

from fastapi import APIRouter


def mount(parent: APIRouter, *routers: APIRouter) -> None:
    """Add their routes as they are, without the tags or dependencies of `parent`.

    `include_router` builds each route again at every level, which slows a site's start.
    """
    for router in routers:
        parent.routes.extend(router.routes)
