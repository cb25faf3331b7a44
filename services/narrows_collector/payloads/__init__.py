"""From messages to tables. Nothing here does I/O, and all of it runs off the event loop."""
