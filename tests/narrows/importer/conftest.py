import itertools

import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows_loadgen.fleet import Fleet

_numbers = itertools.count()


@pytest.fixture(scope="session")
def import_site(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("import")) as fleet:
        yield fleet.start("plant")


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def run_import():
    return lambda *arguments: CliRunner().invoke(
        main, ["import", *map(str, arguments)], catch_exceptions=False
    )


@pytest.fixture
def preview(run_import):
    return lambda *arguments: run_import("--dry-run", *arguments)


@pytest.fixture
def stream(import_site, run_import):
    return Stream(import_site, f"imported{next(_numbers)}", run_import)


class Stream:
    """A stream of the test's own, at a real site."""

    def __init__(self, site, name, run_import):
        self._run_import = run_import
        self.site = site
        self.name = name

    def attempt(self, *arguments):
        return self._run_import("--url", self.site.url, "--stream", self.name, *arguments)

    def load(self, *arguments):
        result = self.attempt(*arguments)
        assert result.exit_code == 0, result.output
        return result.output

    def select(self, columns):
        return self.site.client.query(f"SELECT {columns} FROM {self.name} ORDER BY ALL")["rows"]

    def values(self):
        return [value for (value,) in self.select("v")]

    def exists(self):
        return any(stream["name"] == self.name for stream in self.site.client.streams())
