"""What clients ask about the server. Only the worker's modules import DuckDB."""
