"""A consumer's copy of the manager's resources, so that nothing on the data path waits for it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from narrows.formats.problems import read_problem
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.resources import Outcome, Report, ResourceSet
from narrows.runtime.folder import write_durably
from narrows.runtime.http import describe_faults
from narrows.runtime.peers import reaching
from narrows.runtime.service import Context

log = logging.getLogger(__name__)

Spec = TypeVar("Spec", bound=BaseModel)

_POLL_S = 60
_RETRY_S = 0.5


class ResourceCache(Generic[Spec]):
    """Every resource of one kind. `on_change` is called on the event loop after each change."""

    def __init__(
        self,
        context: Context,
        kind: str,
        spec: type[Spec],
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        """Loads the copy cached in the service's folder, so it may block."""
        self.specs: dict[str, Spec] = {}
        """By resource name. A change replaces the dictionary, and never alters it."""
        self._peers = context.peers
        self._kind = kind
        self._spec = spec
        self._on_change = on_change
        self._path = context.folder / f"resources-{kind}.json"
        self._report = Report()
        try:
            self._apply(ResourceSet.model_validate_json(self._path.read_bytes()))
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            log.warning("Cannot read %s. Defaults apply until the manager answers.", self._path)

    async def follow(self) -> None:
        """Keep `specs` current until cancelled. Returns at once if the site has no manager."""
        if not self._peers.has("manager"):
            return
        complaint = None
        while True:
            try:
                wanted = await self._poll()
            except (NarrowsError, ValidationError) as error:
                # An outage mends itself. A wrong token or URL needs an operator, who is told once.
                if not isinstance(error, Unavailable) and str(error) != complaint:
                    complaint = str(error)
                    log.warning("The manager does not give %s: %s", self._kind, error)
                await asyncio.sleep(_RETRY_S)
                continue
            if wanted.digest != self._report.digest:
                await asyncio.to_thread(self._save, wanted)
                self._apply(wanted)
                self._on_change()

    async def _poll(self) -> ResourceSet:
        with reaching("this site's manager"):
            response = await self._peers.client("manager").post(
                f"/internal/resources/{self._kind}",
                params={"wait_s": _POLL_S},
                json=self._report.model_dump(),
                timeout=_POLL_S + 10,
            )
        if not response.is_success:
            raise read_problem(response.status_code, response.content)
        return ResourceSet.model_validate_json(response.content)

    def _save(self, wanted: ResourceSet) -> None:
        try:
            write_durably(self._path, wanted.model_dump_json().encode())
        except OSError as error:
            log.warning("Cannot write %s: %s. It applies until a restart.", self._path, error)

    def _apply(self, wanted: ResourceSet) -> None:
        """A resource that this version cannot read is reported, and holds up no other."""
        specs, outcomes = {}, {}
        for resource in wanted.resources:
            fault = None
            try:
                specs[resource.name] = self._spec.model_validate(resource.spec)
            except ValidationError as error:
                fault = describe_faults(error.errors())
            outcomes[resource.name] = Outcome(version=resource.version, error=fault)
        self.specs = specs
        self._report = Report(digest=wanted.digest, outcomes=outcomes)
