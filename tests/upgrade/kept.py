"""The fixtures that are kept, one for each version, and starting today's code on one."""

import json
import tarfile
import tempfile
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

from packaging.version import Version

from narrows_loadgen.fleet import Fleet
from tests.fleet.managed import stopped_site
from tests.support.servers import Mosquitto
from tests.upgrade.inventory import held_in
from tests.upgrade.surroundings import SETTINGS, mqtt_broker, receiver

FIXTURES = Path(__file__).parent / "fixtures"
SITES = "cloud", "plant"
ARCHIVE, NOTES = "folders.tar.xz", "expected.json"


def versions():
    """The oldest first."""
    names = [path.parent.name for path in FIXTURES.glob(f"*/{ARCHIVE}")]
    return sorted(names, key=Version)


def unpack(version, folder):
    with tarfile.open(FIXTURES / version / ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@cache
def everything_held():
    with tempfile.TemporaryDirectory() as scratch:
        folders = [unpack(version, Path(scratch) / version) for version in versions()]
        return {kind for each in folders for site in SITES for kind in held_in(each / site)}


class Opened:
    """A fixture's sites, none of which has been started."""

    def __init__(self, version, folder, fleet, hook, broker):
        self.fleet, self.hook, self.broker = fleet, hook, broker
        self.notes = json.loads((FIXTURES / version / NOTES).read_text())
        self.files = unpack(version, folder) / "files"
        self.cloud = stopped_site(fleet, "cloud", replication="ship-only", **SETTINGS)
        self.plant = self.new_plant(parent=self.cloud, peers=self.cloud.url)
        for site in (self.cloud, self.plant):
            (folder / site.name).rename(site.folder_of("datastore"))

    def new_plant(self, **settings):
        rule_keys = self.notes["rule_key"]
        return stopped_site(self.fleet, "plant", rule_keys=rule_keys, **SETTINGS, **settings)


@contextmanager
def opened(version, folder):
    mqtt = nullcontext() if Mosquitto.absent() else mqtt_broker(folder / "mqtt")
    with receiver() as hook, mqtt as broker, Fleet(folder) as fleet:
        yield Opened(version, folder, fleet, hook, broker)
