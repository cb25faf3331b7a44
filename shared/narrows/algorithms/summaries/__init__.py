"""Summaries that merge. docs/summaries.md gives each one's error."""
