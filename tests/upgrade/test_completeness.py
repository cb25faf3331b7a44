"""The fixtures have all that today's code stores, and it reads all that they have."""

import sqlite3
from contextlib import closing
from fnmatch import fnmatch
from pkgutil import resolve_name

import pytest
from pydantic import TypeAdapter

from narrows.runtime.folder import FORMAT_VERSION
from narrows_manager.kinds import KINDS
from tests.upgrade import inventory, kept

FILES = {
    "*/joined.json": "narrows.runtime.enrolment:Enrolment",
    "*/trial.json": "narrows.model.site_settings:Attempt",
    "*/resources-*.json": "narrows.model.resources:ResourceSet",
    "broker/joining.json": "narrows.runtime.joining:_Attempt",
    "broker/rotation.json": "narrows.runtime.link_secret:_Rotated",
    "broker/links.json": "narrows_broker.memory:State",
    "collector/session-*.json": "narrows_collector.memory:Remembered",
    "gossip/values.json": "narrows_gossip.own:_Stored",
    "gossip/recorded.json": "narrows_gossip.recording:_Open",
    "manager/reports.json": "narrows_manager.reports:_HELD",
}
CATALOG = {
    "state FROM streams": "storage.stream:Sealed",
    "entry FROM partitions": "storage.partition:Partition",
    "entry FROM rollups": "storage.rollups:Entry",
    "receipt FROM receipts": "storage.commit:Receipt",
    "entry FROM replicas WHERE entry -> 'mark' IS NULL": "replication.replica:Replica",
    "entry FROM replicas WHERE entry -> 'mark' NOT NULL": "replication.rollup_copy:RollupCopy",
    "entry FROM copies": "replication.copies:Copy",
    "copied FROM exposure": "replication.exposure:_Copied",
    "entry FROM reference_tables": "references.shelf:Entry",
    "schemas FROM children": "directory:_STREAMS",
}
RECORDS = {
    "invitation": "fleet.enrolment:Invitation",
    "obedience": "fleet.obedience:Remembered",
    "progress": "fleet.reconciler:Progress",
    "handed-needs": "fleet.reconciler:_Handed",
    "deployment": "placement.steward:Record",
    "usage": "usage:_Saved",
}
OTHER_DATABASES = {
    "narrows.model.accesses:Access": ("datastore/catalog.sqlite", "record FROM accesses"),
    "narrows_analytics.journal:Book": ("analytics/*.sqlite", "book FROM checkpoint"),
    "narrows_analytics.spread.moves:Standpoint": (
        "analytics/*.sqlite",
        "content FROM memos WHERE name = 'standpoint'",
    ),
    "narrows.algorithms.control.arbiter:State": (
        "controller/control.sqlite",
        "content FROM documents WHERE kind = 'actuator'",
    ),
    "narrows_controller.rulebook:_Page": (
        "controller/control.sqlite",
        "content FROM documents WHERE kind = 'rule'",
    ),
}


def readers():
    """Some files, what to select in them if they are databases, and the model that reads it."""
    for files, model in FILES.items():
        yield files, None, model
    for selection, model in CATALOG.items():
        yield "datastore/catalog.sqlite", selection, f"narrows_datastore.{model}"
    for model, (files, selection) in OTHER_DATABASES.items():
        yield files, selection, model
    records = {kind: f"narrows_manager.{model}" for kind, model in RECORDS.items()}
    for kind, model in (records | {name: each.spec for name, each in KINDS.items()}).items():
        if f"kind {kind}" not in inventory.UNKEPT:
            yield "manager/state.sqlite", f"spec FROM resources WHERE kind = '{kind}'", model


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    for version in kept.versions():
        kept.unpack(version, folder / version)
    return folder


def test_the_format_version_has_a_fixture(unpacked):
    found = {int(path.read_text()) for path in unpacked.glob("*/*/*/FORMAT")}
    assert FORMAT_VERSION in found, inventory.REMEDY


def test_every_column_and_kind_has_rows_in_a_fixture():
    lacking = inventory.declared() - kept.everything_held() - inventory.UNKEPT.keys()
    assert lacking == set(), inventory.REMEDY


def test_every_file_that_the_source_names_is_in_a_fixture():
    files = [each for each in {*kept.everything_held(), *inventory.UNKEPT} if each[:5] == "file "]
    parts = {part for each in files for part in each.removeprefix("file ").split("/")}
    lacking = {name for name in inventory.file_names() if not any(fnmatch(p, name) for p in parts)}
    assert lacking == set(), inventory.REMEDY


@pytest.mark.parametrize(("files", "selection", "model"), list(readers()))
def test_no_stored_member_is_ignored(unpacked, files, selection, model):
    """A member that is renamed and has a default would otherwise be lost without a word."""
    model = resolve_name(model) if isinstance(model, str) else model
    reader = model if isinstance(model, TypeAdapter) else TypeAdapter(model)
    documents = [each for path in unpacked.glob(f"*/*/{files}") for each in read(path, selection)]
    assert documents
    for document in documents:
        reader.validate_json(document, extra="forbid")


def read(path, selection):
    if selection is None:
        return [path.read_bytes()]
    with closing(sqlite3.connect(path)) as db:
        return [document for (document,) in db.execute(f"SELECT {selection}")]
