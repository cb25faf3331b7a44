"""Which settings a process starts on: its own, its parent's, or its parent's on trial.

A process notes a trial on disk before it starts on it, and starts on each trial only once. So
whatever ends that run, the next one is on the settings that were kept.
"""

import logging
from collections.abc import Callable

from narrows.model.errors import BadInput, NarrowsError
from narrows.model.site_settings import FROM_PARENT, SITE_SETTINGS, Attempt, SiteSettings, Values
from narrows.runtime.folder import read_record, write_record
from narrows.runtime.link_secret import LinkSecret
from narrows.runtime.parent_settings import laid_over
from narrows.runtime.resources import copy_paths, read_copy
from narrows.runtime.settings import Settings
from narrows.runtime.settings_sources import service_folders

log = logging.getLogger(__name__)

_ATTEMPT_FILE = "trial.json"


class Launch:
    """Every method blocks. `load` gives the site's own settings."""

    def __init__(self, load: Callable[[], Settings]) -> None:
        self._load = load
        self.own = load()
        self._folders = service_folders(self.own.data, self.own.services)
        self.link_secret = LinkSecret(self.own.data / "broker", self.own.parent_token)
        self.fault: str | None = None
        """Why the settings that were kept are not in use."""
        try:
            self.attempt = read_record(self._folders[0] / _ATTEMPT_FILE, Attempt) or Attempt()
        except NarrowsError:
            self.attempt = Attempt()
        given = self.given()
        self._values, self.trial = given.kept, None
        if given.trial and given.trial.id != self.attempt.trial:
            if self._note(Attempt(trial=given.trial.id)):
                self._values, self.trial = given.trial.values, given.trial
        elif given.trial and not self.attempt.failure:
            self.fail("It crashed, or was stopped, during the trial.")
        self.settings = self._settings(given.kept)

    def given(self) -> SiteSettings:
        """What the manager has last handed to this process, as the next start would find it."""
        if self._runs("manager") and "settings" not in self.own.parent_may:
            return SiteSettings()
        copy = read_copy(copy_paths(SITE_SETTINGS, self._folders))
        specs = {each.name: each.spec for each in copy.resources} if copy else {}
        try:
            return SiteSettings.model_validate(specs.get(FROM_PARENT, {}))
        except ValueError:
            return SiteSettings()

    def is_outdated(self) -> bool:
        """Whether a restart would change anything."""
        given = self.given()
        if given.trial and given.trial.id != self.attempt.trial:
            return True
        if given.trial and self.trial and not self.attempt.failure:
            return False
        self.trial = None
        return given.kept != self._values

    def check_restart(self) -> None:
        """Raises where a restart would end the site, as its own settings have since gone wrong."""
        try:
            self._load()
        except NarrowsError as error:
            raise BadInput(f"It cannot restart on its own settings. {error.detail}") from error

    def fail(self, reason: str, trial: str | None = None) -> None:
        self._note(Attempt(trial=trial or self.attempt.trial, failure=reason))

    def _runs(self, service: str) -> bool:
        return any(folder.name == service for folder in self._folders)

    def _note(self, attempt: Attempt) -> bool:
        try:
            write_record(self._folders[0] / _ATTEMPT_FILE, attempt)
        except NarrowsError as error:
            self.attempt = Attempt(trial=attempt.trial, failure=attempt.failure or error.detail)
            return False
        self.attempt = attempt
        return True

    def _settings(self, kept: Values) -> Settings:
        own = self.own
        if self._runs("broker"):
            own = own.model_copy(update={"parent_token": self.link_secret.current()})
        try:
            return laid_over(own, self._values)
        except BadInput as error:
            if self.trial:
                self.fail(error.detail)
                self._values, self.trial = kept, None
                return self._settings(kept)
            self.fault = f"The parent's settings are not in use. {error.detail}"
            return own
