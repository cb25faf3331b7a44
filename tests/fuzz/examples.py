"""What a site is given before it is fuzzed, and a request that works for each operation."""

import hashlib
from typing import NamedTuple

from narrows.formats import ipc
from narrows.formats.remote_write.messages import compressed
from narrows.model.control import Command, Override
from narrows.model.fleet import Selector
from narrows.model.joining import Invite, Join
from narrows.model.pipelines import Pipeline
from narrows_manager.kinds import KINDS
from tests.fuzz import seeds
from tests.fuzz.specs import PLAN, SPECS, VIEW

SITE, KNOWN = "plant", "known"
PARAMETERS = {"stream": "pumps", "site": SITE, "kind": "pin", "source": "file"}
PARAMETERS |= dict.fromkeys(("name", "pipeline", "actuator"), KNOWN)


class Example(NamedTuple):
    body: object = None
    media: str = "application/json"
    parameters: dict = {}  # noqa: RUF012


_ROWS = [
    Example(ipc.pack(seeds.ROWS), ipc.ARROW_STREAM),
    Example(seeds.CSV[0], "text/csv"),
    Example([{"time": "2025-01-01T00:00:00Z", "pump": "a", "heat": 81.5}]),
    Example(seeds.parquet()[0], "application/vnd.apache.parquet"),
]
_LINES = [Example(b'fans,fan=a rpm=1.5,n=3i,note="a" 1700000000\n', "text/plain")]
_SAMPLES = [Example(compressed(seeds.remote_write()[0]), "application/x-protobuf")]
_PROBES = [Example(parameters={"q": "SHOW DATABASES"})]
_SQL = {"sql": "SELECT time, heat FROM pumps WHERE pump = 'a'", "timeout_s": 30}
_RANGE = {"where": "heat > 0", "since": "2025-01-01", "until": "1d"}
_COMMAND = {"actuator": KNOWN, "value": 40, "for_s": 600, "reason": "a test"}
_SECRET = "s" * 43
_DESKS = [kind for kind in SPECS if KINDS[kind].route]
_INVITATION = {"site": "park", "sha256": hashlib.sha256(_SECRET.encode()).hexdigest()}

EXAMPLES = {
    "POST /v1/streams/{stream}/rows": _ROWS,
    "PUT /v1/tables/{name}": _ROWS,
    **dict.fromkeys(("POST /write", "POST /api/v2/write", "POST /api/v3/write_lp"), _LINES),
    **dict.fromkeys(("POST /api/v1/write", "POST /api/v1/prom/write"), _SAMPLES),
    **{f"PUT /v1/{kind}s/{{name}}": list(map(Example, SPECS[kind])) for kind in _DESKS},
    "PUT /v1/resources/{kind}/{name}": [
        Example(SPECS[kind][0], parameters={"kind": kind})
        for kind in sorted(SPECS.keys() - _DESKS, key=lambda kind: (kind != "pin", kind))
    ],
    "PUT /v1/gossip/{name}": [Example({"value": 1}, parameters={"name": "load"})],
    "GET /v1/gossip/{name}": [Example(parameters={"name": "load"})],
    "DELETE /v1/gossip/{name}": [Example(parameters={"name": "load"})],
    **dict.fromkeys(("GET /query", "POST /query"), _PROBES),
    "POST /v1/query": [Example(_SQL | {"max_staleness": "5m", "resolution": "1h"})],
    "POST /v1/export/plan": [Example(_SQL)],
    "POST /v1/export/slice": [
        Example(
            _SQL
            | {
                "basis": {"now": "2026-01-01T00:00:00Z", "columns": {}, "part_by": []},
                "slice": {"first": 0, "last": 2 * 10**15, "part": 0, "parts": 1},
            }
        )
    ],
    "POST /v1/topk": [
        Example({"stream": "pumps", "key": "pump", "score": "sum(heat)", "k": 2} | _RANGE)
    ],
    "POST /v1/summaries": [
        Example({"stream": "pumps", "form": form, "columns": columns} | more | _RANGE)
        for form, columns, more in (
            ("quantiles", ["heat"], {"settings": {"k": 100}, "ask": {"quantiles": [0.5]}}),
            ("histogram", ["heat"], {"settings": {"width": 1, "max_bins": 9}}),
            ("distinct", ["pump"], {"settings": {"bits": 8}}),
            ("tree", ["pump", "starts"], {"settings": {"dimensions": ["path"]}}),
        )
    ],
    "POST /v1/tail": [Example(VIEW)],
    "POST /v1/control/commands": [Example(_COMMAND | {"priority": 3})],
    "POST /v1/control/overrides": [Example(_COMMAND)],
    "DELETE /v1/control/commands": [Example(parameters={"priority": 3})],
    "POST /v1/fleet/invitations": [Example(_INVITATION | {"labels": {"a": "b"}, "expires_s": 60})],
    "POST /v1/join": [Example({"secret": _SECRET, "sha256": "b" * 64})],
    "POST /v1/fleet/retirements": [Example(parameters={"site": "park"})],
    "POST /v1/fleet/rotations": [Example({"sites": ["park"]})],
    "PUT /v1/fleet/plan": [Example(PLAN)],
}

FURNISHING = [
    "POST /v1/streams/{stream}/rows",
    "POST /v1/flush",
    "PUT /v1/tables/{name}",
    *(f"PUT /v1/{kind}s/{{name}}" for kind in _DESKS),
    "PUT /v1/resources/{kind}/{name}",
    "PUT /v1/gossip/{name}",
    "POST /v1/fleet/invitations",
    "POST /v1/control/overrides",
]
BEFORE = {"POST /v1/join": ["POST /v1/fleet/invitations"]}
"""What an operation needs that earlier ones use up."""

# The document gives these no schema, so Schemathesis is shown the models that read them.
MODELS = {
    **{f"PUT /v1/{kind}s/{{name}}": KINDS[kind].spec for kind in _DESKS},
    "POST /v1/tail": Pipeline,
    "POST /v1/control/commands": Command,
    "POST /v1/control/overrides": Override,
    "POST /v1/fleet/invitations": Invite,
    "POST /v1/fleet/rotations": Selector,
    "POST /v1/join": Join,
}
