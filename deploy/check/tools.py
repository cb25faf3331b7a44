"""The check of what other programs use: the PostgreSQL port, the console and the collector."""

import os
import subprocess
from tempfile import NamedTemporaryFile

from deploy.check.expecting import expect
from deploy.check.readings import STREAM
from deploy.check.stack import SITES, Stack


def use_the_tools(stack: Stack, postgres_port: str) -> str:
    reading = "run", "--rm", "--no-deps", "-T", "--entrypoint", "cat", "enrol"
    token = stack.compose(*reading, "/secrets/grafana/token").strip()
    with NamedTemporaryFile("w") as ca:
        print(stack.authority, file=ca, flush=True)
        where = f"host=postgres hostaddr=127.0.0.1 port={postgres_port} user=grafana"
        tls = {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": ca.name}
        commands = f"SELECT count(*) FROM {STREAM}", "SHOW allow_partial", "SELECT current_user"
        done = subprocess.run(
            ["psql", "-XAt", where, *(f"--command={one}" for one in commands)],
            env=os.environ | tls | {"PGPASSWORD": token},
            capture_output=True,
            text=True,
        )
    wanted = [str(stack.readings.count), "on", "grafana"]
    expect("What psql prints", (done.stdout + done.stderr).splitlines(), wanted)
    for site in (stack.sites[name] for name in SITES):
        page = site.call("GET", "/", follow_redirects=True)
        expect("The console's type", page.headers["content-type"].partition(";")[0], "text/html")
        expect("The subscriptions", site.get("/v1/subscriptions")["subscriptions"], [])
    return "psql logs in over TLS as Grafana would, and each site has its console and collector"
