"""What the datastore holds, and the one way to look at all of it at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from narrows.runtime.tasks import Signal
from narrows_datastore.directory import Directory
from narrows_datastore.references.shelf import Shelf
from narrows_datastore.replication.replicas import Replicas
from narrows_datastore.retention.rules import Rules
from narrows_datastore.storage.store import Store
from narrows_datastore.view import View


@dataclass(frozen=True)
class Holdings:
    store: Store
    replicas: Replicas
    directory: Directory
    shelf: Shelf
    rules: Rules
    changed: Signal
    """Notified after each commit, seal, copy, and change of a table or a child's schemas."""

    @contextmanager
    def view(self) -> Iterator[View]:
        """A snapshot. Its files stay for the length of the block."""
        with self.store.files.pinned():
            # Replicas first: none of them is then newer than the schemas that it is read with.
            held = self.replicas.held
            site, below = self.store.settings.site, self.directory.below
            yield View(site, self.store.streams, below, held, self.shelf.references)

    def differs_from(self, view: View) -> bool:
        return (
            self.store.streams is not view.streams
            or self.directory.below is not view.below
            or self.replicas.held is not view.held
        )
