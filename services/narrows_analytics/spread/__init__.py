"""A site's part in pipelines that are spread over several."""
