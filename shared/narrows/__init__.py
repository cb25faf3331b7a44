"""Keep telemetry at the edge and query every site as one SQL database.

The public Python API is `narrows.client`. Every other module is private to narrows.
"""
