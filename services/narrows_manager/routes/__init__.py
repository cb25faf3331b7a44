"""The manager's REST routes."""
