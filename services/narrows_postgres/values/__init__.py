"""Values as PostgreSQL writes them, a column at a time."""
