"""Listing operators, from packages in a folder and from a mock of a Docker engine."""

import asyncio
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import AsyncMock
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows.model.errors import BadInput
from narrows.model.operators import IMAGE_LABEL, OperatorInfo, parse_image_label
from narrows.model.pipelines import Pipeline
from narrows.runtime.settings import Settings
from narrows_analytics.catalog import Catalog
from narrows_analytics.listing import images, packages
from tests.serving import free_port

GOOD = '''
class Operator:
    """Scores vibration.

    More words.
    """
    input_format = ["Vibration", "raw_samples"]
    output_format = "score"
'''
COUNTING = "open('imports', 'a').write('x')\nclass Operator: pass"
LABEL = json.dumps([{"name": "ocr", "version": "2.1", "input_format": "photo", "later": 1}])


@pytest.fixture
def install(tmp_path, monkeypatch):
    (folder := tmp_path / "packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")

    def install(package, **sources):
        (info := folder / f"{package}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        points = "".join(f"{name} = listed_{name}:Operator\n" for name in sources)
        (info / "entry_points.txt").write_text(f"[narrows.operators]\n{points}")
        for name, source in sources.items():
            (folder / f"listed_{name}.py").write_text(source)

    return install


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def listed(tmp_path, clock):
    found = packages.Packages(tmp_path, 2**30, lambda: clock.now)
    before = set(psutil.Process().children())

    async def listed():
        by_name = {one.name: one for one in await found.operators()}
        assert set(psutil.Process().children()) <= before
        return by_name

    return listed


@pytest.fixture
def engine():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, answer = urlsplit(self.path), {"ApiVersion": "1.41"}
            if url.path == "/v1.41/images/json":
                (label,) = json.loads(parse_qs(url.query)["filters"][0])["label"]
                answer = [one for one in server.images if label in (one["Labels"] or {})]
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, server.status = f"tcp://127.0.0.1:{server.server_port}", 200
        server.images = [
            {"RepoTags": ["vision:2", "vision:latest"], "Labels": {IMAGE_LABEL: LABEL}},
            {"RepoTags": ["<none>:<none>"], "RepoDigests": None, "Labels": {IMAGE_LABEL: LABEL}},
            {"RepoTags": ["garbled:1"], "Labels": {IMAGE_LABEL: "ocr"}},
            {"RepoTags": ["debian:12"], "Labels": None},
        ]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def test_an_operator_that_fails_to_load_says_why_and_hides_no_other(install, listed):
    install(
        "models",
        missing="import no_such_library",
        crash="import os; os._exit(1)",
        odd="class Operator: output_format = ['a', 'b']",
        works=GOOD,
    )
    found = await listed()
    assert "No module named 'no_such_library'" in found["missing"].error
    assert "ended its process" in found["crash"].error
    assert "The output_format of listed_odd:Operator is wrong" in found["odd"].error
    assert found["works"].model_dump() == {
        "name": "works",
        "origin": "package",
        "provider": "models",
        "version": "1.2",
        "summary": "Scores vibration.",
        "input_format": ("vibration", "raw-samples"),
        "output_format": "score",
        "error": None,
    }
    assert "listed_works" not in sys.modules


async def test_an_import_that_hangs_is_ended(install, listed, monkeypatch):
    install("models", stuck="import time; time.sleep(600)")
    monkeypatch.setattr(packages, "IMPORT_TIMEOUT_S", 0.5)
    assert "took over 0.5 s" in (await listed())["stuck"].error


async def test_operators_are_imported_once_until_a_package_comes_or_time_passes(
    install, listed, clock, tmp_path
):
    install("models", counting=COUNTING)
    await asyncio.gather(listed(), listed())
    assert (tmp_path / "imports").read_text() == "x"
    clock.now += packages.KEEP_S
    await listed()
    assert (tmp_path / "imports").read_text() == "xx"
    install("more", fresh=GOOD)
    assert (await listed())["fresh"].provider == "more"


async def test_images_are_listed_by_their_label_and_a_wrong_one_hides_no_other(engine):
    found = await images.Images(engine.address).listing()
    assert [(one.name, one.version, one.provider, one.input_format) for one in found.operators] == [
        ("ocr", "2.1", "vision:2", ("photo",)),
        ("ocr", "2.1", "vision:latest", ("photo",)),
    ]
    (problem,) = found.problems
    assert "of the image garbled:1 is wrong" in problem


async def test_an_engine_that_fails_is_reported_and_asked_again_later(engine, clock):
    found, engine.status = images.Images(engine.address, lambda: clock.now), 500
    assert "500 Server Error" in (await found.listing()).problems[0]
    engine.status = 200
    assert not (await found.listing()).operators
    clock.now += images.KEEP_DOWN_S
    assert len((await found.listing()).operators) == 2


async def test_an_engine_needs_the_extra(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "docker", None)
    assert "narrows[docker]" in (await images.Images(engine.address).listing()).problems[0]


@pytest.mark.parametrize(
    ("label", "complaint"),
    [
        ("", "Invalid JSON"),
        ('{"name": "a"}', "valid array"),
        ('[{"name": "a"}, {}]', r"operators\[1\].name"),
        ('[{"name": "a", "output_format": "two words"}]', r"\[0\].output_format"),
        (json.dumps([{"name": "a"}] * 257), "at most 256"),
    ],
    ids=range(5),
)
def test_a_wrong_label_is_refused_by_its_place(label, complaint):
    with pytest.raises(BadInput, match=complaint):
        parse_image_label("vision:2", label)


def test_the_command_shows_packages_images_and_what_is_wrong(install, engine, fleet):
    install("models", works=GOOD, broken="1 / 0")
    down = f"tcp://127.0.0.1:{free_port()}"
    site = fleet.start("plant", docker_hosts=f"{down},{engine.address},{engine.address}")

    def run(*flags):
        return CliRunner().invoke(main, ["operators", "--url", site.url, *flags]).output

    shown = " ".join(run().split())
    assert "works 1.2 package models vibration, raw-samples score Scores vibration." in shown
    assert shown.count("ocr 2.1 image vision:2 photo") == 1
    assert "broken: Importing listed_broken:Operator raised ZeroDivisionError" in shown
    assert f"engine {down} are not listed. Connection refused." in shown
    names = [one["name"] for one in json.loads(run("--json"))["operators"]]
    assert names == sorted(names)
    assert "pause" in names


@pytest.mark.parametrize(
    ("box", "scaling", "provider"),
    [
        ({"image": "vision"}, None, "vision:latest"),
        ({"image": "docker.io/library/vision:latest"}, None, "vision:latest"),
        ({"image": "hub.example:5000/vision"}, None, "hub.example:5000/vision:latest"),
        ({"replicable": True}, {"workers": "containers"}, "vision:latest"),
        ({}, None, "plant-models"),
    ],
)
async def test_a_box_is_checked_by_the_operator_that_would_run(box, scaling, provider, tmp_path):
    images = "vision:latest", "vision:2", "hub.example:5000/vision:latest"
    listed = [OperatorInfo(name="ocr", origin="image", provider=one) for one in images]
    listed.append(OperatorInfo(name="ocr", origin="package", provider="plant-models"))
    settings = Settings(site="a", data=tmp_path, worker_image="vision")
    catalog = Catalog(SimpleNamespace(settings=settings, folder=tmp_path))
    catalog.operators = AsyncMock(return_value=listed)
    boxes = {"a": {"source": "photos"}, "b": {"python": "ocr"} | box}
    pipeline = Pipeline.model_validate({"boxes": boxes, "scaling": scaling})
    assert (await catalog.operators_of(pipeline))["b"].provider == provider
