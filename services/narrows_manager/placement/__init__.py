"""Places the pipelines that are spread over sites, and has each site run its share."""
