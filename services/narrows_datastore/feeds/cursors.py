"""How far each feed has been published."""

from collections.abc import Mapping

from narrows_datastore.storage.catalog import Catalog


class Cursors:
    def __init__(self, catalog: Catalog, topics: str = "") -> None:
        """`topics` says where the feeds go. In other topics, they start from the beginning."""
        self._topics = topics
        self._catalog = catalog
        self._places: dict[str, str] = dict(catalog.rows("SELECT feed, place FROM cursors"))

    def get(self, feed: str) -> str | None:
        return self._places.get(self._topics + feed)

    def save(self, places: Mapping[str, str]) -> None:
        """Blocks. They hold for this run even if this raises Unavailable."""
        places = {self._topics + feed: place for feed, place in places.items()}
        self._places.update(places)
        with self._catalog.transaction() as db:
            db.executemany("REPLACE INTO cursors VALUES (?, ?)", places.items())
