"""The fleet's shape, which the schedule, the runner and the checker agree on."""

TIERS = ("cloud", "plant", "line")
"""Each is the parent of the next."""

SPLIT = "plant"
"""It has a process for each service, and uses Kafka and Redis."""

SERIES, APPEND = "readings", "events"
STREAMS = (SERIES, APPEND)


def subtree(site: str) -> tuple[str, ...]:
    return TIERS[TIERS.index(site) :]
