"""Where the catalog finds operators: in installed packages, and in container images."""
