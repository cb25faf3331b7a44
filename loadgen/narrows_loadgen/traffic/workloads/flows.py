"""Network flow records, as routers export them."""

import numpy as np
import pyarrow as pa

from narrows.model.batch import TIME_TYPE
from narrows_loadgen.traffic.workloads.addresses import Addresses
from narrows_loadgen.traffic.workloads.base import Workload, times_us
from narrows_loadgen.traffic.workloads.noise import Noise

_MAX_PACKETS = 100_000
# From the most common down: protocol, port, the most packets in a flow, and the largest packet.
_SERVICES = (
    ("tcp", 443, _MAX_PACKETS, 1500),
    ("udp", 53, 2, 300),
    ("udp", 443, _MAX_PACKETS, 1350),
    ("tcp", 80, _MAX_PACKETS, 1500),
    ("icmp", 0, 10, 120),
    ("udp", 123, 1, 96),
    ("tcp", 22, _MAX_PACKETS, 1500),
    ("tcp", 8883, 1000, 400),
    ("tcp", 25, 1000, 1500),
    ("tcp", 3389, _MAX_PACKETS, 1200),
    ("tcp", 4840, 1000, 800),
    ("tcp", 502, 1000, 300),
)
_PROTOCOLS, _PORTS, _MOST_PACKETS, _LARGEST_BYTES = map(np.array, zip(*_SERVICES, strict=True))
_SMALLEST_BYTES = 64
_EPHEMERAL_PORTS = range(32_768, 61_000)
_IPV6_SHARE = 0.25
_ROUTERS = pa.array(f"router-{n}" for n in range(4))


class Flows:
    def __init__(self, seed: int, site: str, rate: int) -> None:
        self._noise = Noise("flows", seed, site)
        self._rate = rate
        self._ends = {end: Addresses(seed, site, end) for end in ("src", "dst")}

    def take(self, first: int, count: int) -> pa.Table:
        noise = self._noise
        is_ipv6 = noise.uniform("version", first, count) < _IPV6_SHARE
        columns = {
            "time": pa.array(times_us(np.arange(first, first + count), self._rate), TIME_TYPE),
            "router": _ROUTERS.take(noise.zipf("router", first, count, len(_ROUTERS), 1)),
            "ip_version": np.where(is_ipv6, 6, 4),
        }
        for end, addresses in self._ends.items():
            columns[f"{end}_addr"], columns[f"{end}_net"] = addresses.take(first, is_ipv6)

        service = noise.zipf("service", first, count, len(_SERVICES), 1.4)
        ephemeral = noise.below("port", first, count, len(_EPHEMERAL_PORTS)) + _EPHEMERAL_PORTS[0]
        packets = 1 + noise.zipf("packets", first, count, _MAX_PACKETS, 1.8)
        packets = np.minimum(packets, _MOST_PACKETS[service])
        spare_bytes = packets * (_LARGEST_BYTES[service] - _SMALLEST_BYTES)
        columns |= {
            "protocol": pa.array(_PROTOCOLS).take(service),
            "src_port": np.where(_PORTS[service] == 0, 0, ephemeral),
            "dst_port": _PORTS[service],
            "packets": packets,
            "bytes": packets * _SMALLEST_BYTES + noise.below("bytes", first, count, spare_bytes),
        }
        return pa.table(columns)


def _panels(rows: str) -> dict[str, str]:
    return {
        "throughput": "SELECT _site, time_bucket(INTERVAL 1 MINUTE, time) AS minute, "
        f"sum(bytes) AS bytes, sum(packets) AS packets {rows} GROUP BY ALL",
        "services": f"SELECT ip_version, protocol, dst_port, count(*) AS flows {rows} GROUP BY ALL",
        "top networks": f"SELECT dst_net, sum(bytes) AS total {rows} GROUP BY ALL "
        "ORDER BY total DESC, dst_net LIMIT 10",
    }


def _questions(rows: str, round_number: int) -> dict[str, str]:
    port = _PORTS[round_number % len(_PORTS)]
    return {
        "sizes": "SELECT _site, protocol, median(bytes) AS median, "
        f"quantile_cont(bytes, 0.99) AS p99 {rows} GROUP BY ALL",
        "fan-out": f"SELECT src_addr, count(DISTINCT dst_addr) AS peers {rows} AND "
        f"dst_port = {port} GROUP BY ALL ORDER BY peers DESC, src_addr LIMIT 20",
        "large flows": f"SELECT * {rows} AND dst_port = {port} AND packets >= 100",
    }


FLOWS = Workload("append", ("router",), Flows, _panels, _questions)
