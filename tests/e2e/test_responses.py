"""Compaction items, token counts and stored responses, through OpenAI's SDK."""

import random

import openai
import pytest

from conversations import prose

HEADER = "x-farspan-compacted"
RULES = {"role": "developer", "content": "You are a concise assistant."}
AGAIN = {"role": "user", "content": "What is the door code? Say it again."}
MANAGED = [{"type": "compaction", "compact_threshold": 520}]
SHORT = {"max_output_tokens": 12, "temperature": 0}


@pytest.fixture(scope="module")
def responses(strict):
    return strict.openai.responses


@pytest.fixture(scope="module")
def stranger(server, strict):
    return strict.openai.with_options(api_key=server.other_key).responses


@pytest.fixture(scope="module")
def compacted(server, responses, talk):
    """A stored turn, and the compaction of it."""
    first = responses.create(model=server.model, input=[RULES, *talk], store=True, **SHORT)
    return first, responses.compact(model=server.model, previous_response_id=first.id)


def test_compact_reads_the_cache_and_its_item_stands_for_the_conversation(
    server, responses, compacted
):
    first, compaction = compacted
    [item] = compaction.output
    assert item.type == "compaction"
    assert compaction.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 128
    request = {"model": server.model, "input": [item, AGAIN]}
    reply = responses.create(**request, **SHORT)
    assert "7413" in reply.output_text
    counted = responses.input_tokens.count(**request).input_tokens
    assert reply.usage.input_tokens == counted < first.usage.input_tokens


def test_an_item_that_is_altered_or_anothers_is_refused(server, responses, stranger, compacted):
    item = compacted[1].output[0].to_dict()
    altered = item | {"encrypted_content": item["encrypted_content"].replace("A", "B") + "AAAA"}
    for api, sent in [(responses, altered), (stranger, item)]:
        with pytest.raises(openai.BadRequestError, match="item cannot be opened") as refusal:
            api.create(model=server.model, input=[sent, AGAIN], stream=True)
        assert refusal.value.code == "invalid_encrypted_content"


@pytest.mark.parametrize("stream", [False, True])
def test_a_trigger_gets_exactly_one_item(server, responses, stream):
    request = {"model": server.model, "input": [RULES, AGAIN, {"type": "compaction_trigger"}]}
    request["extra_body"] = {"farspan": {"compaction": "window"}}  # no wait for a summary
    if stream:
        with responses.stream(**request) as events:
            done = [event.item for event in events if event.type == "response.output_item.done"]
            reply = events.get_final_response()
        assert [item.id for item in done] == [reply.output[0].id]
    else:
        reply = responses.create(**request)
    assert (reply.status, [item.type for item in reply.output]) == ("completed", ["compaction"])
    assert reply.usage.output_tokens == 0


def test_a_threshold_compacts_and_the_next_turn_extends_that_prompt(server, responses, talk):
    request = {"model": server.model, "context_management": MANAGED, **SHORT}
    with responses.stream(input=[RULES, *talk], **request) as stream:
        events = list(stream)
        assert HEADER in stream._response.headers
    assert [event.sequence_number for event in events] == list(range(len(events)))
    first = events[-1].response
    assert [item.type for item in first.output] == ["compaction", "message"]
    assert "7413" in first.output_text
    assert first.usage.input_tokens < 520
    assert first.usage.total_tokens == first.usage.input_tokens + first.usage.output_tokens
    assert first.usage.compaction["total_tokens"] == 0  # a plain threshold never waits

    output = [item.to_dict() for item in first.output]
    for fields in (
        {"input": [*output, AGAIN]},
        {"input": [RULES, *talk, *output, AGAIN]},
        {"input": [AGAIN], "previous_response_id": first.id},
    ):
        usage = (reply := responses.create(**request | fields | {"max_output_tokens": 1})).usage
        assert [item.type for item in reply.output] == ["message"]
        assert first.usage.input_tokens < usage.input_tokens < 520 + 128
        assert usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 128


def test_input_tokens_counts_far_past_the_window(server, responses, http):
    text = prose(random.Random(0), 20_000)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    request = {"model": server.model, "instructions": "Be brief.", "truncation": "auto"}
    assert responses.input_tokens.count(**request, input=text).input_tokens > 150_000
    messages[1]["content"] = text = text[:20_000]
    tokenized = http.post("/tokenize", json={"messages": messages}).json()["count"]
    assert responses.input_tokens.count(**request, input=text).input_tokens == tokenized


def test_a_stored_chain_is_the_prompt_that_the_whole_history_gives(server, responses, stranger):
    call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
    opening = [RULES, AGAIN, call, {"type": "function_call_output", "call_id": "a", "output": "9"}]
    request = {"model": server.model, "max_output_tokens": 2}
    first = responses.create(**request, input=opening, instructions="Only once.", store=True)
    *_, last = responses.create(**request, input="Why?", previous_response_id=first.id, stream=True)
    second = last.response
    assert (responses.retrieve(first.id), responses.retrieve(second.id)) == (first, second)
    assert second.previous_response_id == first.id

    items = list(responses.input_items.list(second.id, order="asc", limit=2))
    assert [item.type for item in items[2:4]] == ["function_call", "function_call_output"]
    assert (items[4].id, items[5].content[0].text) == (first.output[0].id, "Why?")
    assert list(responses.input_items.list(second.id)) == items[::-1]
    whole = responses.input_tokens.count(input=[item.to_dict() for item in items])
    assert whole.input_tokens == second.usage.input_tokens

    def continued(api, name):
        return api.create(**request, input="Go on.", previous_response_id=name)

    responses.delete(first.id)
    for api, name in [(stranger, second.id), (responses, first.id)]:
        for attempt in (api.retrieve, api.delete, api.cancel, api.input_items.list):
            with pytest.raises(openai.NotFoundError):
                attempt(name)
        with pytest.raises(openai.NotFoundError) as refusal:
            continued(api, name)
        assert refusal.value.code == "previous_response_not_found"
    assert continued(responses, second.id).usage.input_tokens > second.usage.input_tokens


@pytest.mark.parametrize("store", [True, False, openai.omit])
def test_text_reaches_the_disk_only_when_the_request_asks(server, responses, store):
    word = f"private-word-{store!r:.4}"
    reply = responses.create(model=server.model, input=word, store=store, max_output_tokens=1)
    if store is False:
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(reply.id)
    else:
        assert responses.retrieve(reply.id) == reply
    files = [server.log, *(path for path in server.home.rglob("*") if path.is_file())]
    holders = [file for file in files if word.encode() in file.read_bytes()]
    assert [file.stat().st_mode & 0o777 for file in holders] == ([0o600] if store is True else [])


def test_stored_originals_are_recalled_after_a_compaction(server, responses, talk):
    call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
    lines = [f"Berth {n} is let to boat B{n * 37} until week {n + 9}." for n in range(24)]
    page = "\n".join([*lines[:12], "The lighthouse keeper is called Ondine Marsh.", *lines[12:]])
    read = {"type": "function_call_output", "call_id": "a", "output": page}
    history = [talk[0], call, read, call, read | {"output": "ok"}, *talk[5:], *talk[1:4], AGAIN]
    request = {"model": server.model, **SHORT}
    first = responses.create(**request, input=history, context_management=MANAGED, store=True)
    question = {"role": "user", "content": "What is the lighthouse keeper called?"}
    stored = responses.create(**request, input=[question], previous_response_id=first.id)
    carried = responses.create(**request, input=[*first.output, question])
    assert "Ondine" in stored.output_text
    assert "Ondine" not in carried.output_text


def test_models_give_the_window_to_both_sdks(server, strict):
    assert strict.openai.models.retrieve(server.model).context_window == server.window
    assert [card.id for card in strict.openai.models.list()] == [server.model, server.alias]
    card, _ = strict.anthropic.beta.models.list()
    assert card.max_input_tokens == server.window
    assert card.capabilities.context_management.compact_20260112.supported
