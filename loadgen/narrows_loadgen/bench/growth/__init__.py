"""How a site's time and memory grow with its rows, series, partitions, queries and results."""
