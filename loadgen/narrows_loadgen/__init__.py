"""Simulated plants, local fleets, benchmarks and the demo."""
