"""A manager that learns from a journal, with real training processes."""

import os
import sqlite3
from contextlib import closing

import psutil
import pytest

from narrows.model.replication import LESSONS, Lessons
from narrows_manager.replication.learning import Learning
from narrows_manager.replication.study import Study
from tests.manager.reads import FakeJournal, hot_and_cold, read
from tests.serving import Node, Process, eventually

TRAINER = "narrows_manager.replication.trainer"


@pytest.fixture
def journal():
    return FakeJournal()


@pytest.fixture
async def site(start, tmp_path, monkeypatch, journal):
    """Only reads end its windows."""
    monkeypatch.setattr("narrows_manager.consumers.RETURNS_WITHIN_S", 0)
    monkeypatch.setattr("narrows_manager.replication.learning._PUBLISH_EVERY_S", 0)
    monkeypatch.setattr("narrows_manager.replication.learning._end_if_over", lambda _: None)
    services = ["datastore", "manager"]
    return await start(Node(tmp_path, "cloud", services, journal.router, replication_window_s=60))


@pytest.fixture
def sklearn_is(tmp_path, monkeypatch):
    """Gives processes started from now on a scikit-learn that only runs `code`."""

    def sklearn_is(code):
        (tmp_path / "sklearn.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return sklearn_is


async def lesson(site, strategy, such=lambda _: True):
    async def published():
        for each in (await site.get(f"/v1/resources/{LESSONS}"))["resources"]:
            found = Lessons(**each["spec"]).lesson(strategy, "pumps")
            return found if found and such(found) else None
        return None

    return await eventually(published)


async def counts(site, name, count):
    async def does():
        return f"narrows_learning_{name} {count:.1f}" in (await site.http.get("/metrics")).text

    await eventually(does)


async def totals(site, expected):
    async def do():
        usage = (await site.http.get("/v1/usage")).json().get("usage", [])
        return [(total["results"], total["copies"]) for total in usage] == [expected]

    await eventually(do)


async def degraded(site):
    return (await site.get("/v1/status"))["degraded"]


def stored(site, replacement=None):
    with closing(sqlite3.connect(site.settings.data / "manager/state.sqlite")) as db, db:
        if replacement:
            sql = "UPDATE resources SET spec = json_object('packed', ?) WHERE kind = 'learned'"
            db.execute(sql, [replacement])
        sql = "SELECT json_extract(spec, '$.packed') FROM resources WHERE kind = 'learned'"
        return next((packed for (packed,) in db.execute(sql)), None)


def queries(count):
    """Each leaves a read and a result."""
    one = read(0, "p", 300)
    return [one, one.model_copy(update={"kind": "result"})] * count


def trainers():
    alive = (each for each in psutil.Process().children() if not has_ended(each))
    return [each for each in alive if each.cmdline()[-1:] == [TRAINER]]


async def test_each_reader_resumes_at_its_own_place(site, journal, monkeypatch):
    async def crashing(_):
        pass

    journal.add(queries(40))
    await totals(site, (40, 0))
    await site.stop()
    await site.start()
    journal.add(queries(30))
    await totals(site, (70, 0))
    with monkeypatch.context() as patch:
        patch.setattr(Learning, "save", crashing)
        await site.stop()

    journal.add(queries(5))
    await site.start()
    await counts(site, "reads_total", 35)
    await totals(site, (75, 0))


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("name", ["first", "second"])
async def test_a_restored_or_new_journal_is_followed(site, journal, name, running):
    journal.add(queries(40))
    await counts(site, "reads_total", 40)
    if not running:
        await site.stop()
    journal.name, journal.records = name, []
    if not running:
        await site.start()
    await eventually(lambda: journal.asked == (name, 0))
    journal.add(queries(3))
    await counts(site, "reads_total", 43 if running else 3)
    await totals(site, (43, 0))


async def test_damaged_state_is_learned_again_from_the_journal(site, journal, caplog):
    journal.add([*queries(20), read(60, "q", 1)])
    learned = await lesson(site, "learned")
    await site.stop()
    stored(site, "AAAA")
    await site.start()
    await counts(site, "reads_total", 21)
    assert await lesson(site, "learned") == learned
    assert any("cannot be read" in message for message in caplog.messages)


async def test_a_model_is_trained_saved_and_given_up_if_it_cannot_be_loaded(site, journal):
    journal.add([*hot_and_cold(0, "hybrid"), read(60, "p", 1, strategy="hybrid")])
    await eventually(lambda: stored(site))
    assert Study.unpacked(60, stored(site)).lessons().others["classifier"].fault is None
    await site.stop()
    await site.start()
    journal.add(hot_and_cold(61, "hybrid"))
    marked = (await lesson(site, "hybrid", lambda found: len(found.marked) >= 12)).marked
    assert set(marked) == {f"hot61-{number}" for number in range(12)}
    assert await degraded(site) == {}

    await site.stop()
    study = Study.unpacked(60, stored(site))
    study.adopt(None, {"features": ["of", "another", "release"]}, "trained")
    stored(site, study.packed())
    await site.start()
    assert "could not be loaded" in (await lesson(site, "hybrid", lambda found: found.fault)).fault
    assert "act as ski rental" in (await degraded(site))["classifier"]

    journal.add([read(200, "p", 1), read(300, "p", 1)])
    await eventually(lambda: not site.context.health.degraded)


async def test_too_little_data_is_said_but_degrades_nothing(site, journal, sklearn_is):
    sklearn_is("")
    journal.add([read(second, "p", 300, strategy="classifier") for second in (0, 1, 60)])
    assert "repeated reads" in (await lesson(site, "classifier")).fault
    await counts(site, 'trainings_total{outcome="too-little-data"}', 1)
    assert await degraded(site) == {}


@pytest.mark.parametrize(
    ("code", "within_s", "words"),
    [
        ("import time; time.sleep(600)", 0.5, "took over 0.5 s"),
        ("import os; os.kill(os.getpid(), 9)", 60, "exit status -9"),
        ("raise MemoryError", 60, "MemoryError"),
    ],
    ids=["hangs", "killed", "raises"],
)
async def test_a_failed_training_says_why(
    site, journal, sklearn_is, monkeypatch, code, within_s, words
):
    sklearn_is(code)
    monkeypatch.setattr(f"{TRAINER}.TRAIN_WITHIN_S", within_s)
    journal.add([*hot_and_cold(0, "classifier"), read(60, "p", 1)])
    assert words in (await lesson(site, "classifier")).fault
    assert words in (await degraded(site))["classifier"]
    assert not trainers()


@pytest.mark.parametrize("ending", ["terminate", "stop"])
async def test_training_ends_with_the_manager(start, tmp_path, journal, sklearn_is, ending):
    began = tmp_path / "began"
    sklearn_is(f"import time; open({str(began)!r}, 'w').close(); time.sleep(600)")
    journal.add([*hot_and_cold(0, "classifier"), read(10**5, "p", 1)])
    url = (await start(Node(tmp_path / "store", "cloud", ["datastore"], journal.router))).url
    manager = await start(Process(tmp_path / "data", "cloud", "manager", datastore_url=url))
    await eventually(began.exists)
    (trainer,) = psutil.Process(manager.popen.pid).children()
    await getattr(manager, ending)()
    await eventually(lambda: has_ended(trainer))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
