"""Valid resources of each kind, over the stream `pumps`."""

WEBHOOK = {
    "url": "http://127.0.0.1:9/hook",
    "headers": {"X-Key": "a"},
    "body": {"text": "{{ pump }} is at {{ heat }}"},
}
_SOURCE = {"source": "pumps", "columns": {"pump": "varchar", "heat": "double"}}
_BOXES = {
    "readings": _SOURCE,
    "warm": {"filter": "heat > 60"},
    "summed": {"aggregate": {"n": "count(*)"}, "by": "pump", "window": "5s"},
}
VIEW = {"boxes": {"readings": _SOURCE}, "outputs": {"out": {}}}

SPECS = {
    "trigger": [
        {"stream": "pumps", "when": "heat > 80", "hold": "1m", "webhook": WEBHOOK},
        {"stream": "pumps", "by": "pump", "when": "count(*) > 2", "window": "5m", "every": "10s"},
        {"stream": "pumps", "silent": "30s", "where": "heat IS NOT NULL", "controller": True},
    ],
    "pipeline": [{"boxes": _BOXES, "outputs": {"out": {"stream": "warm", "keep": "10m"}}}],
    "actuator": [
        {"http": "http://127.0.0.1:9/", "min": 0, "max": 99, "default": 9, "max_change_per_s": 40},
        {"mqtt": {"url": "mqtt://127.0.0.1:9", "topic": "a/b"}, "values": [40, "off"]},
    ],
    "rule": [{"trigger": "known", "actuator": "known", "value": 40, "for_s": 5, "priority": 3}],
    "subscription": [
        {"stream": "presses", "mqtt": {"url": "mqtt://127.0.0.1:9", "topics": "plant/{line}/#"}},
        {"stream": "edge", "sparkplug": {"url": "mqtt://127.0.0.1:9", "groups": ["hall"]}},
        {
            "stream": "presses",
            "kafka": {"url": "kafka://127.0.0.1:9", "topics": "presses", "key_tag": "machine"},
            "time": "at",
            "time_format": "%d.%m.%Y %H:%M",
            "timezone": "Europe/Rome",
        },
        {"stream": "press", "opcua": {"url": "opc.tcp://127.0.0.1:9", "nodes": {"v": "ns=2;s=V"}}},
    ],
    "figure": [{"query": "SELECT max(starts) FROM pumps", "every": "5m"}, {"states": [0, 1, 2]}],
    "replication-policy": [{"strategy": "replicate-all", "stream": "pumps"}],
    "pin": [{"stream": "pumps", "columns": ["heat"], "since": "2025-01-01"}],
    "retention": [{"stream": "pumps", "mode": "coarsen", "max_bytes": "2GB"}],
    "privacy": [{"stream": "pumps", "granularity": "1h"}],
    "aggregator": [
        {"stream": "pumps", "resolution": "1h", "form": "quantiles", "columns": ["heat"]}
    ],
    "requirement": [
        {
            "stream": "pumps",
            "resolution": "15m",
            "form": "tree",
            "columns": ["pump", "starts"],
            "settings": {"dimensions": ["path"]},
            "error": 0.005,
            "select": {"labels": {"role": "router"}},
        }
    ],
    "token": [{"scopes": ["read"], "sha256": "a" * 64, "streams": ["pumps"]}],
    "site": [{"labels": {"network": "fibre"}}],
    "link-policy": [
        {
            "labels": {"network": "4g"},
            "monthly_budget": "5GB",
            "billing_day": 15,
            "timezone": "Europe/Rome",
            "bulk_hours": "22:00-06:00",
            "rate_limit": "512kbit",
        }
    ],
}
PLAN = [
    {"select": "all", "settings": {"log_level": "warning", "heartbeat_s": 30}},
    {"select": {"sites": ["park"]}, "resources": {"pin": {"heat": SPECS["pin"][0]}}},
]
