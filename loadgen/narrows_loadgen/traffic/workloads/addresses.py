"""IP addresses whose popularity is skewed at every level of prefix."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows_loadgen.traffic.workloads.noise import Noise

# For each of an address's four parts: its lowest value, and how many it may take. No part is 0, so
# an IPv6 address is written in its canonical form.
_PARTS = ((11, 88), (1, 254), (1, 254), (1, 254))
_SKEW = 1.5
_LOCAL_SHARE = 0.3
_OFFSETS = 4093

_DECIMAL = pa.array(str(n) for n in range(256))
_HEX = pa.array(f"{n:x}" for n in range(256))


class Addresses:
    """One end of a site's flows.

    An address is a path down a tree, with a Zipf choice at each level. Which child of a prefix
    is the most popular differs from prefix to prefix. Most flows use a tree that all sites share,
    and the rest the site's own, so no site's ranking is the fleet's.
    """

    def __init__(self, seed: int, site: str, end: str) -> None:
        self._noise = Noise("addresses", seed, site, end)
        trees = (Noise("addresses", seed, end), self._noise)
        self._offsets = np.stack([tree.below("offsets", 0, _OFFSETS, 2**16) for tree in trees])

    def take(self, first: int, is_ipv6: np.ndarray) -> tuple[pa.Array, pa.Array]:
        """The addresses of the rows from `first` on, and their /24 or /48 networks."""
        count = len(is_ipv6)
        tree = (self._noise.uniform("tree", first, count) < _LOCAL_SHARE).astype(np.int64)
        prefix = is_ipv6.astype(np.int64)
        parts = []
        for level, (lowest, choices) in enumerate(_PARTS):
            rank = self._noise.zipf(f"level {level}", first, count, choices, _SKEW)
            parts.append(lowest + (self._offsets[tree, prefix % _OFFSETS] + rank) % choices)
            prefix = prefix * 256 + parts[-1]

        join = pc.binary_join_element_wise
        net4 = join(*(_DECIMAL.take(part) for part in parts[:3]), ".")
        net6 = join("3fff", _HEX.take(parts[0]), _HEX.take(parts[1]), ":")
        host4 = join(net4, _DECIMAL.take(parts[3]), ".")
        host6 = join(net6, _HEX.take(parts[2]), "", _HEX.take(parts[3]), ":")
        networks = pc.if_else(is_ipv6, join(net6, "::/48", ""), join(net4, ".0/24", ""))
        return pc.if_else(is_ipv6, host6, host4), networks
