"""Finds the site's reusable operators."""

import asyncio

from fastapi import APIRouter

from narrows.model.boxes import Python
from narrows.model.operators import MAX_LISTED, OPERATORS_PATH, OperatorInfo, Operators
from narrows.model.pipelines import Pipeline
from narrows.model.scaling import scales
from narrows.runtime.auth import needs
from narrows.runtime.service import Context
from narrows_analytics.listing.images import Images
from narrows_analytics.listing.packages import Packages


class Catalog:
    """Keep one, since it remembers what it has found."""

    def __init__(self, context: Context) -> None:
        settings = context.settings
        self._worker_image = settings.worker_image
        self._packages = Packages(context.folder, settings.pipeline_memory_bytes)
        # For an empty address, the SDK would look for an engine by itself.
        self._engines = [Images(address) for address in settings.docker_hosts if address]

    async def operators(self) -> list[OperatorInfo]:
        """With those that fail to load, and without the images of an engine that is down."""
        return (await self.listing()).operators

    async def operators_of(self, pipeline: Pipeline) -> dict[str, OperatorInfo]:
        """By box, the one that would run, as far as this site has it."""
        boxes = {name: box for name, box in pipeline.boxes.items() if isinstance(box, Python)}
        listed = {
            (one.name, _in_full(one.provider) if one.origin == "image" else None): one
            for one in (await self.operators() if boxes else ())
        }
        in_containers, found = pipeline.scaling and pipeline.scaling.workers == "containers", {}
        for name, box in boxes.items():
            image = box.image or (self._worker_image if in_containers and scales(box) else None)
            if one := listed.get((box.python, _in_full(image) if image else None)):
                found[name] = one
        return found

    async def listing(self) -> Operators:
        in_images = asyncio.gather(*(engine.listing() for engine in self._engines))
        found, engines = await asyncio.gather(self._packages.operators(), in_images)
        found = list(dict.fromkeys(found + [one for each in engines for one in each.operators]))
        problems = list(dict.fromkeys(problem for each in engines for problem in each.problems))
        if len(found) > MAX_LISTED:
            problems.append(f"Only {MAX_LISTED:,} operators are listed. Remove unused images.")
        listed = sorted(found[:MAX_LISTED], key=lambda one: one.name)
        return Operators(operators=listed, problems=problems)

    def router(self) -> APIRouter:
        routes = APIRouter(tags=["pipelines"], dependencies=needs("read"))

        @routes.get(OPERATORS_PATH)
        async def list_operators() -> Operators:
            """The operators that a box can name, from packages and container images."""
            return await self.listing()

        return routes


def _in_full(image: str) -> str:
    """As an engine lists it."""
    image = image.removeprefix("docker.io/").removeprefix("library/")
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
