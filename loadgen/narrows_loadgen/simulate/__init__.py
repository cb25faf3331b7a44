"""Simulators, which run the algorithms of the live system on recorded or generated input."""
