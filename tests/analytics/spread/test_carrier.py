import asyncio
from types import SimpleNamespace

from narrows_analytics.journal import Journal
from narrows_analytics.spread.carrier import Carrier
from narrows_analytics.spread.notes import INBOX, Handed, Note, down
from narrows_analytics.spread.wire import Pull, decoded


async def test_state_to_hand_down_does_not_wait_for_a_poll_that_was_just_being_sent(
    tmp_path, monkeypatch
):
    journal, handed = Journal(tmp_path / "journal", durable=False), asyncio.Queue()
    notes, to_thread = [Note(Handed(token="t", state=None))], asyncio.to_thread

    async def slowly(work, *arguments):
        if work.__name__ == "encoded" and notes:
            await journal.commit([notes.pop().entry(down("child"))])
        return await to_thread(work, *arguments)

    async def call(child, route, body):
        for note in decoded(Pull, body, 2**20)[1]:
            handed.put_nowait(note.head.token)
        await asyncio.Event().wait()

    monkeypatch.setattr(asyncio, "to_thread", slowly)
    journal.hold(INBOX)
    carrier = Carrier(
        SimpleNamespace(call=call, version="", max_bytes=2**20), journal, "p", ("p", ""), "child"
    )
    carrying = asyncio.create_task(carrier.keep_carrying())
    try:
        assert await asyncio.wait_for(handed.get(), 30) == "t"
    finally:
        carrying.cancel()
        await journal.close()
