import asyncio

from farspan.settings import Settings
from farspan.store.responses import Turn
from farspan.store.tiers import ResponseStore


def on_disk(home):
    return b"".join(path.read_bytes() for path in home.iterdir())


def test_only_what_asks_to_be_stored_reaches_the_disk_and_it_takes_its_past_along(tmp_path):
    async def run():
        responses = ResponseStore(Settings(home=tmp_path))
        responses.remember("ann", "a", lambda: [Turn(b"first-word", b"[]", b"{}")])
        chain = await responses.load("ann", "a", history=True)
        assert not chain.durable
        assert b"first-word" not in on_disk(tmp_path)
        await responses.store("ann", "b", lambda: [*chain.turns, Turn(b"second", b"[]", b"{}")])
        responses.close()

        responses = ResponseStore(Settings(home=tmp_path))
        assert await responses.load("ann", "a", history=True) is None
        chain = await responses.load("ann", "b", history=True)
        assert chain.durable
        assert [turn.input for turn in chain.turns] == [b"first-word", b"second"]
        assert await responses.delete("ann", "b")
        assert b"first-word" not in on_disk(tmp_path)
        responses.close()

    asyncio.run(run())


def test_an_operator_can_keep_every_response_off_the_disk(tmp_path):
    responses = ResponseStore(Settings(home=tmp_path, store_url="memory"))
    asyncio.run(responses.store("ann", "a", lambda: [Turn(b"first-word", b"[]", b"{}")]))
    assert asyncio.run(responses.load("ann", "a", history=True)).turns[0].input == b"first-word"
    responses.close()
    assert list(tmp_path.iterdir()) == []


def test_expired_text_leaves_the_disk_with_no_request(tmp_path):
    responses = ResponseStore(Settings(home=tmp_path))
    asyncio.run(responses.store("ann", "a", lambda: [Turn(b"first-word", b"[]", b"{}")]))
    responses.close()
    assert b"first-word" in on_disk(tmp_path)
    ResponseStore(Settings(home=tmp_path, store_days=1e-9)).close()
    assert b"first-word" not in on_disk(tmp_path)
