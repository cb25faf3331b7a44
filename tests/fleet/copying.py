"""Making sites copy, and seeing what they have copied."""

from narrows_loadgen.plant import Plant, line_protocol

KEYS = ["time", "line", "machine", "model"]


def load(plant, stream, source=None, seconds=1000, flush=True):
    plant.client.write_lines(line_protocol(stream, (source or Plant(20)).advance(seconds)))
    if flush:
        plant.client.flush()


def pin(site, name, **spec):
    site.http.put(f"{site.url}/v1/resources/pin/{name}", json=spec).raise_for_status()


def until_copied(cloud, sql):
    """What each query cost, up to the one that set off a copy."""
    costs = []
    while True:
        stats = cloud.client.query(sql)["stats"]
        costs.append(stats["link_bytes"])
        if stats["partitions_replicated"]:
            return costs
        assert len(costs) < 50


def fields(replica):
    return {name for name in replica["columns"] if name not in KEYS}


def decisions(site, **params):
    return site.http.get(f"{site.url}/v1/replication/decisions", params=params).json()
