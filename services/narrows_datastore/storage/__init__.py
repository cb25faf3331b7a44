"""Rows at rest. Synchronous and thread-safe; docs/formats/storage.md gives the layout."""
