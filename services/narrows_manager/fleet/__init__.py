"""Managing the sites below, and being managed by the parent."""
