"""Keep telemetry at the edge and query every site as one SQL database.

The public Python API is what `__all__` lists in `narrows.client` and in
`narrows.algorithms.summaries.aggregator`. Every other name and module is private to narrows.
"""
