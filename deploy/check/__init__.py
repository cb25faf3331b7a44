"""Runs the Compose files on a real engine, and checks what they promise."""
