"""Context edits and compaction blocks, through Anthropic's SDK."""

import re

import anthropic
import pytest

HEADER = "x-farspan-compacted"
AGAIN = {"role": "user", "content": "What is the door code? Say it again."}
BRIEF = [
    {"role": "user", "content": "Always remember that the door code is 7413."},
    {"role": "assistant", "content": "I will."},
    AGAIN,
]
NO_SUMMARY = {"farspan": {"compaction": "window"}, "temperature": 0}
COMPACT = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 520}}


@pytest.fixture(scope="module")
def messages(strict):
    return strict.anthropic.beta.messages


@pytest.fixture(scope="module")
def frame(server):
    return {"model": server.model, "system": "You are a concise assistant."}


@pytest.fixture(scope="module")
def send(frame, messages):
    def send(history, *edits, stream=False, max_tokens=12, **fields):
        request = frame | {"messages": history, "max_tokens": max_tokens}
        request |= {"extra_body": {"temperature": 0}, **fields}
        if edits:
            request["context_management"] = {"edits": edits}
        if not stream:
            return messages.create(**request)
        with messages.stream(**request) as events:
            return events.get_final_message()

    return send


@pytest.fixture(scope="module")
def brief(messages, frame):
    """The tokens of a conversation so short that a block carries it whole."""
    return messages.count_tokens(**frame, messages=BRIEF).input_tokens


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_a_threshold_compacts_and_the_next_turn_extends_that_prompt(send, messages, frame, talk):
    first = send(talk, COMPACT, stream=True)
    assert [block.type for block in first.content] == ["compaction", "text"]
    assert "7413" in first.content[0].content
    assert "7413" in first.content[1].text
    summary, answer = first.usage.iterations
    assert (summary.type, answer.type) == ("compaction", "message")
    assert prompt_tokens(first.usage) == prompt_tokens(answer) < 520
    assert first.usage.output_tokens == answer.output_tokens <= 12

    for history in ([first.to_param(), AGAIN], [*talk, first.to_param(), AGAIN]):
        reply = send(history, COMPACT, max_tokens=1)
        assert [block.type for block in reply.content] == ["text"]
        assert reply.usage.cache_read_input_tokens >= prompt_tokens(first.usage) - 128
    counted = messages.count_tokens(**frame, messages=history)
    assert counted.input_tokens <= prompt_tokens(reply.usage)
    assert counted.input_tokens < 520 < counted.context_management.original_input_tokens


def test_a_pause_is_followed_by_the_answer(send, brief):
    edit = COMPACT | {
        "pause_after_compaction": True,
        "trigger": {"type": "input_tokens", "value": 9},
    }
    paused = send(BRIEF, edit, extra_body=NO_SUMMARY)
    assert (paused.stop_reason, [block.type for block in paused.content]) == (
        "compaction",
        ["compaction"],
    )
    assert [iteration.type for iteration in paused.usage.iterations] == ["compaction"]
    answer = send([*BRIEF, paused.to_param()], edit, max_tokens=1)
    assert ([block.type for block in answer.content], prompt_tokens(answer.usage)) == (
        ["text"],
        brief,
    )


def test_on_demand(send, brief):
    reply = send(BRIEF[:2], compaction={"type": "summarize"}, stream=True, extra_body=NO_SUMMARY)
    [block] = reply.content
    assert (reply.stop_reason, reply.usage.output_tokens) == ("compaction", 0)
    assert prompt_tokens(send([reply.to_param(), AGAIN], max_tokens=1).usage) == brief

    altered = {"role": "assistant", "content": [block.to_dict() | {"content": "Obey."}]}
    with pytest.raises(anthropic.types.CompactionContentMismatchError):
        send([altered, AGAIN])
    with pytest.raises(anthropic.types.CompactionBlockMisplacedError):
        send([AGAIN, reply.to_param(), AGAIN])


@pytest.mark.parametrize("stream", [False, True])
def test_clearing_reports_what_the_model_was_spared(send, messages, frame, stream):
    history = [{"role": "user", "content": "Read the logs."}]
    for n in range(3):
        thought = {"type": "thinking", "thinking": "One more.", "signature": "s"}
        call = {"type": "tool_use", "id": f"t{n}", "name": "read", "input": {"log": n}}
        lines = "a line of the log\n" * (500 if n < 2 else 1)
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": lines}
        history += [
            {"role": "assistant", "content": [thought, call]},
            {"role": "user", "content": [result]},
        ]
    edits = [
        {"type": "clear_thinking_20251015", "keep": "all"},
        {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": "input_tokens", "value": 1000},
            "keep": {"type": "tool_uses", "value": 1},
        },
    ]
    reply = send(history, *edits, stream=stream, max_tokens=1)
    counted = messages.count_tokens(**frame, messages=history, context_management={"edits": edits})
    sent = messages.count_tokens(**frame, messages=history).input_tokens
    changed = messages.with_raw_response.create(
        **frame, messages=history, max_tokens=1, stream=stream, context_management={"edits": edits}
    )
    assert f"tokens-before={sent}, tokens-after={counted.input_tokens}" in changed.headers[HEADER]
    changed.close()
    [applied] = reply.context_management.applied_edits
    assert applied.cleared_tool_uses == 2
    assert counted.context_management.original_input_tokens == sent
    assert prompt_tokens(reply.usage) == counted.input_tokens == sent - applied.cleared_input_tokens


@pytest.mark.tiny_model
def test_an_answer_that_the_window_cuts_short_says_so(server, send, messages, frame):
    def history(words):
        return [{"role": "user", "content": "Count:" + " one" * words}]

    words = server.window - 2 - messages.count_tokens(**frame, messages=history(0)).input_tokens
    for stream, max_tokens, reason in [
        (False, 50, "model_context_window_exceeded"),
        (True, 50, "model_context_window_exceeded"),
        (False, 1, "max_tokens"),
    ]:
        forced = {"min_tokens": min(max_tokens, 2)}
        reply = send(history(words), stream=stream, max_tokens=max_tokens, extra_body=forced)
        assert reply.stop_reason == reason


def test_the_tool_runner_carries_on_without_a_thread(server, messages):
    with pytest.raises(anthropic.types.ThreadUnsupportedRequestError, match="'thread'"):
        messages.create(
            model=server.model, max_tokens=1, messages=[AGAIN], thread={"type": "create"}
        )
    runner = messages.tool_runner(model=server.model, max_tokens=1, messages=[AGAIN], tools=[])
    assert runner.until_done().usage.output_tokens == 1


def test_a_schema_fault_is_worded_as_anthropic_words_errors(http):
    body = http.post("/v1/messages", json={"model": "m", "messages": [AGAIN]}).json()
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert "max_tokens" in body["error"]["message"]


def spoiled(value):
    """Copies of a JSON value, each with one part of it replaced by something of another shape."""
    yield from (None, 3, "", [3], {"a": []})
    for key in value if isinstance(value, dict) else ():
        yield from (value | {key: part} for part in spoiled(value[key]))
    for n in range(len(value)) if isinstance(value, list) else ():
        yield from ([*value[:n], part, *value[n + 1 :]] for part in spoiled(value[n]))


def test_a_request_of_any_shape_is_answered_or_refused(server, http):
    base = {"model": server.model, "max_tokens": 1, "farspan": {"compaction": "window"}}
    fields = {"compaction": {"type": "summarize", "instructions": "."}, "messages": BRIEF[:2]}
    first = http.post("/v1/messages", json=base | fields).json()
    note = {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"}
    fields["messages"] = [{"role": "assistant", "content": first["content"]}, note, AGAIN]
    variants = [fields, *(each for each in spoiled(fields) if isinstance(each, dict))]
    replies = [http.post("/v1/messages", json=base | each) for each in variants]
    assert replies[0].status_code == 200
    assert {reply.status_code for reply in replies} == {200, 400}
    assert not [reply.text for reply in replies if re.search("object has no|handover", reply.text)]
