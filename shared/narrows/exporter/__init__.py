"""Writes a query's answer to a file, a slice at a time. See docs/export.md."""
