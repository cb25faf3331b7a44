"""Running a fleet from its top, through the commands."""

import json
from unittest import mock

from narrows_loadgen.fleet import Site
from tests.support.live import eventually, run

ROOT = "a-root-token-for-tests"


def at(parent, *arguments):
    return run(*arguments, url=parent.url_of("manager"), token=ROOT)


def invite(parent, name, *flags, url=None):
    result = at(parent, "invite", name, "--parent-url", url or parent.url_of("broker"), *flags)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def stopped_site(fleet, name, **options):
    """It has never run, so its folders are empty."""
    with mock.patch.object(Site, "restart"):
        return fleet.start(name, wait=False, **options)


def join(site, code, *flags):
    apart = [f"--data-of={each}={site.folder_of(each)}" for each in ("broker", "manager")]
    return run("join", code, "--data", site.folder_of("datastore"), *apart, *flags)


def enrol(fleet, parent, name, *flags, permit=None, url=None, **options):
    """Started, and not yet awaited."""
    site = stopped_site(fleet, name, **options)
    permits = ["--permit", permit] if permit else []
    result = join(site, invite(parent, name, *flags, url=url), *permits)
    assert result.exit_code == 0, result.output
    site.restart(wait=False)
    return site


def connected(parent):
    return {site.name for site in parent.links().sites if site.connected}


def await_links(parent, *sites):
    for site in sites:
        site.wait_ready()
    eventually(lambda: {site.name for site in sites} <= connected(parent))


def by_site(result):
    assert result.stdout, result.output
    return {each["site"]: each for each in json.loads(result.stdout)["sites"]}


def states(parent):
    return by_site(at(parent, "apply", "--status", "--json"))


def resources(site, kind):
    listed = site.http.get(f"{site.url_of('manager')}/v1/resources/{kind}").raise_for_status()
    return {each["name"]: each["spec"] for each in listed.json()["resources"]}
