"""running.md, settings.md, and the settings that other pages show."""

import re

import pytest

from narrows.cli import serve
from narrows.runtime.settings import Settings
from narrows.runtime.settings_sources import load_settings
from tests.manual.blocks import PAGES, ROOT, block
from tests.support.live import eventually

SEPARATE_PROCESSES = block("running.md", "--services")
SETTINGS = block("settings.md", "max_body_bytes")
BACKENDS = block("backends.md", "redis_url")
CONTAINERS = block("scaling.md", "docker_hosts")

AWAIT_EACH = "trap '' TERM; for job in $(jobs -p); do wait $job; done"

WHEEL = "tests/loadgen/test_demo.py::test_keep_leaves_sites_to_try_until_interrupted"
NOT_RUN = {
    block("running.md", "git+https"): f"Needs a package index. {WHEEL} installs without one.",
    block("running.md", ".whl"): "The same.",
}


def test_separate_processes_have_their_routes_and_stop_cleanly(user):
    # The block counts ports up from 8430, so it gets an address of its own in their place.
    host = "127.1.{}.{}".format(*divmod(user.port(), 256))
    user.words = {"127.0.0.1": host}
    sites = user.start(SEPARATE_PROCESSES.text + AWAIT_EACH)
    rows = re.findall(r"^\| ([a-z]+) \| (.*?) \|", PAGES["running.md"].read_text(), re.M)
    eventually(lambda: sites.stderr.count("is listening") == len(rows) or "Error: " in sites.stderr)

    for port, (service, routes) in enumerate(rows, 8431):
        url = f"http://{host}:{port}"
        assert f'services="{service}"' in user.http.get(f"{url}/metrics").text
        status = user.http.get(f"{url}/v1/status").json()
        assert len(status["services"]) == len(rows) == 10
        for route in set(re.findall("`(/.*?)`", routes)) - {"/v1/link", "/v1/peer-link"}:
            paths = (route, *(f"{route}/{more}" for more in ("sites", "pin", "audit")))
            assert {user.http.get(url + path).status_code for path in paths} != {404}, route
    sites.signal()
    assert sites.wait() == 0


@pytest.mark.parametrize("shown", [SETTINGS, BACKENDS, CONTAINERS], ids=repr)
def test_a_file_of_settings(user, shown):
    flags = {} if shown is SETTINGS else {"site": "plant-a", "data": str(user.folder)}
    settings = load_settings(flags, user.save("settings.yml", shown))
    assert settings.model_fields_set == shown.value().keys() | flags.keys()


def test_the_settings_that_have_flags_are_named_and_their_help_has_their_defaults():
    flags = {flag.name: flag.help for flag in serve.command.params if flag.name != "config"}
    (named,) = re.findall("a flag of `narrows serve`, for (.*)", PAGES["settings.md"].read_text())
    assert set(re.findall("`(.*?)`", named)) == flags.keys()
    for name in ("listen", "replication"):
        assert flags[name].endswith(f"Default: {Settings.model_fields[name].default}.")


def test_every_extra_is_listed():
    extras = re.search(r'all = \["narrows\[(.*)\]"\]', (ROOT / "pyproject.toml").read_text())[1]
    assert re.findall(r"^\| `(\w+)` \|", PAGES["running.md"].read_text(), re.M) == extras.split(",")
