"""Plans the drops of the site's own pipelines."""
