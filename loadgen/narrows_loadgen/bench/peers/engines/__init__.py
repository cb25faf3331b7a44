"""The servers under test, each started on loopback in an empty folder."""
