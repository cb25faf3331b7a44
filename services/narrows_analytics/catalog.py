"""Finds the site's reusable operators."""

import asyncio
from importlib.metadata import entry_points

from fastapi import APIRouter

from narrows.model.operators import ENTRY_POINTS, OPERATORS_PATH, OperatorInfo, Operators
from narrows.runtime.auth import needs
from narrows.runtime.service import Context


class Catalog:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def operators(self) -> list[OperatorInfo]:
        return [
            OperatorInfo(name=one.name, origin="package", provider=dist.name, version=dist.version)
            for one in await asyncio.to_thread(entry_points, group=ENTRY_POINTS)
            if (dist := one.dist)
        ]

    def router(self) -> APIRouter:
        routes = APIRouter(tags=["pipelines"], dependencies=needs("read"))

        @routes.get(OPERATORS_PATH)
        async def list_operators() -> Operators:
            """The operators that a box can name."""
            return Operators(operators=await self.operators())

        return routes
