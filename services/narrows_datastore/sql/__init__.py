"""Planning and running SQL. Only query workers import this package, and so DuckDB."""
