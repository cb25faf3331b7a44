"""The datastore's REST routes."""
