"""Fleets that gossip, in memory."""
