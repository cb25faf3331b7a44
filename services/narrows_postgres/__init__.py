"""Lets PostgreSQL's clients query a site: see docs/postgres.md."""
