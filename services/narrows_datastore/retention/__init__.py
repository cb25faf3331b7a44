"""What becomes of rows as they age: rollups, coarsening, expiry and deletion."""
