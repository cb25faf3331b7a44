"""README.md and postgres.md, which start their own sites."""

from tests.deploy.tools import tool
from tests.manual.blocks import block
from tests.manual.samples import lines_of
from tests.support.live import eventually

SERVE = block("README.md", "narrows serve")
WRITE_AND_ASK = block("README.md", "narrows import")

SERVE_POSTGRES = block("postgres.md", "narrows serve")
PSQL = block("postgres.md", "psql -h")
GRAFANAS_TOKEN = block("postgres.md", "narrows token")
PANEL = block("postgres.md", "$__timeFilter")
MISSING_SITES = block("postgres.md", "system.sites")
SET = block("postgres.md", "SET allow_partial")
PSYCOPG = block("postgres.md", "psycopg")

NOT_RUN = {
    block("README.md", "make test"): "It runs these tests, and test_demo.py its demo.",
    block("README.md", "docker compose"): "Needs images: deploy/offline/check.sh runs it.",
}

# What Grafana puts in place of its macros.
MACROS = {
    "$__timeGroupAlias(time, $__interval)": 'floor(extract(epoch from time)/60)*60 AS "time"',
    "$__timeFilter(time)": "time BETWEEN '2025-01-01T00:00:00Z' AND '2025-01-02T00:00:00Z'",
}


def test_run_your_own(user):
    installing, serving = SERVE.text.split("\n\n")
    assert installing == "make install && . .venv/bin/activate"  # As these tests were.
    user.sh(serving)
    user.await_ready(8420, 8421)
    eventually(lambda: "Connected to site 'cloud'" in user.jobs[0].stderr)

    user.save("readings.csv", "time,flow\n2025-01-01 08:00,1.5\n")
    printed = lines_of(user.sh(WRITE_AND_ASK))
    assert "plant-a 71.4" in printed
    assert any(line.startswith("plant-a cloud connected") for line in printed)
    assert user.sql("SELECT _site, flow FROM readings") == [["plant-a", 1.5]]
    assert "<title>narrows" in user.sh("curl -L http://127.0.0.1:8420")


def test_postgresqls_clients(user):
    tool("psql")
    user.words = {"5420": str(user.port(5420))} | MACROS
    user.env |= {"NARROWS_TOKEN": "the root token of the cloud"}
    user.sh(SERVE_POSTGRES)
    eventually(lambda: "is listening" in user.jobs[0].stderr)
    user.send("POST", "/write?precision=s", "pumps,pump=p1 temperature=71.4 1735689690")
    token = user.env["PGPASSWORD"] = user.sh(GRAFANAS_TOKEN).strip()

    def psql(*statements):
        user.save("script.sql", "\n".join(map(user.text, statements)))
        return user.sh("psql -h 127.0.0.1 -p 5420 -qAt -v ON_ERROR_STOP=1 -f script.sql")

    assert "cloud | 71.4" in lines_of(user.sh(PSQL))
    assert psql(PANEL) == "1735689660|cloud|71.4\n"
    assert psql(MISSING_SITES) == ""
    assert psql(SET, "SHOW allow_partial; SHOW max_link_bytes;") == "on\n5MB\n"
    assert user.python(PSYCOPG, token=token) == "[('p1', 71.4)]\n"
