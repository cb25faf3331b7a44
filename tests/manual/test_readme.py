from tests.manual.blocks import block
from tests.support.live import eventually

SERVE = block("README.md", "narrows serve")
WRITE_AND_ASK = block("README.md", "narrows import")

NOT_RUN = {
    block("README.md", "make test"): "It is what runs these tests.",
    block("README.md", "docker compose"): "Needs images: deploy/offline/check.sh runs it.",
}


def test_run_your_own(user):
    installing, serving = SERVE.text.split("\n\n")
    assert installing == "make install && . .venv/bin/activate"  # As these tests were.
    user.sh(serving)
    user.await_ready(8420, 8421)
    eventually(lambda: "onnected" in user.jobs[0].stderr + user.jobs[0].stdout)
    eventually(lambda: user.send("GET", "/v1/sites")["sites"])

    user.save("readings.csv", "time,flow\n2025-01-01 08:00,1.5\n")
    printed = user.sh(WRITE_AND_ASK)
    assert ["plant-a", "71.4"] in [line.split() for line in printed.splitlines()]
    assert user.sql("SELECT _site, flow FROM readings") == [["plant-a", 1.5]]
    assert "<title>narrows" in user.sh("curl -L http://127.0.0.1:8420")
