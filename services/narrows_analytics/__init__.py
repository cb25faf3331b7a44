"""The analytics service: stream pipelines."""
