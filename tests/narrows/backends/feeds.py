from narrows.backends.bus import Record


def numbered(numbers, key="key", padding=0):
    return [Record(key, str(number).encode() + b" " * padding) for number in numbers]


async def take(subscription, count):
    """Reads until at least `count` records have come."""
    records = []
    while len(records) < count:
        some = await subscription.read(60)
        assert some, f"only {len(records)} of {count} records came"
        records += some
    return records
