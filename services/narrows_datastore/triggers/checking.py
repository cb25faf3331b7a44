"""Who may install a trigger, and whether it could run."""

import asyncio

from narrows.formats.templates import check_template
from narrows.model.errors import BadInput
from narrows.model.firings import Firing
from narrows.model.triggers import Trigger
from narrows.runtime.desk import require
from narrows.runtime.keyring import Grant
from narrows.runtime.service import Context
from narrows_datastore.references.shelf import Shelf
from narrows_datastore.storage.store import Store
from narrows_datastore.triggers.evaluator import Evaluator
from narrows_datastore.triggers.jobs import Check


class Checker:
    def __init__(self, context: Context, store: Store, shelf: Shelf, evaluator: Evaluator) -> None:
        self._context = context
        self._store = store
        self._shelf = shelf
        self._evaluator = evaluator

    def authorise(self, grant: Grant, spec: Trigger) -> None:
        require(grant, "read", "A trigger")
        grant.check(spec.stream)
        if spec.into:
            require(grant, "write", "A trigger that writes into a stream")
            grant.check(spec.into)
        if spec.controller:
            require(grant, "control", "A trigger that tells the controller")
        if spec.webhook:
            require(grant, "admin", "A webhook")
            spec.webhook.check_allowed(self._context.settings.outside_addresses)

    async def check(self, spec: Trigger, *, by_schema: bool) -> None:
        """Raises BadInput. Without `by_schema`, only for what no change of the stream can mend."""
        if spec.webhook:
            spec.webhook.check_allowed(self._context.settings.outside_addresses)
        if by_schema:
            self._check_places(spec)
        if spec.relay:
            return
        job = Check(spec, self._store.schema(spec.stream) if by_schema else None)
        # A caller who hangs up must not take the worker, and every trigger's state, along.
        checking = asyncio.create_task(self._names(job))
        checking.add_done_callback(lambda task: task.cancelled() or task.exception())
        names = await asyncio.shield(checking)
        if spec.webhook and spec.webhook.body is not None:
            if names is None:
                check_template(spec.webhook.body, None)
            else:
                inner = (f"{part}.{name}" for part in ("series", "values") for name in names)
                check_template(spec.webhook.body, [*Firing.model_fields, *names], also=inner)

    def _check_places(self, spec: Trigger) -> None:
        if spec.controller and not self._context.peers.has("controller"):
            raise BadInput("This site has no controller. Run one, and set controller_url.")
        for name in filter(None, (spec.stream, spec.into)):
            if self._shelf.clash(name):
                raise BadInput(f"{name!r} is a reference table. Name a stream.")

    async def _names(self, job: Check) -> list[str] | None:
        async with self._evaluator.turn:
            await self._evaluator.start()
            names: list[str] | None = await self._evaluator.do(job)
            return names
