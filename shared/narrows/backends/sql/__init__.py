"""DuckDB, for the worker processes of any service. No serving process imports this package."""
