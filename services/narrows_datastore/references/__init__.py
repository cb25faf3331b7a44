"""Reference tables: keeping them, and handing them down. See docs/tables.md."""
