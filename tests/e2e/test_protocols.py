"""Compaction, tools and overflow through the real SDKs."""

import json
import random
import re

import anthropic
import openai
import pytest

from conversations import conversation, prose, requests_of
from farspan.cli.main import main

HEADER = "x-farspan-compacted"
SYSTEM = "You are a concise assistant."
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": WEATHER}]
DOCUMENT = prose(random.Random(0), 400)


def long_chat():
    """Eight windows of talk, with a fact that only the first message holds."""
    rng = random.Random(1)
    messages = [{"role": "user", "content": "Always remember that the door code is 7413."}]
    for _ in range(40):
        messages.append({"role": "assistant", "content": prose(rng, 40)})
        messages.append({"role": "user", "content": "Go on."})
    messages[-1] = {"role": "user", "content": "What is the door code?"}
    return messages


def fields(header):
    return {name: int(value) for name, value in re.findall(r"([\w-]+)=(\d+)", header)}


@pytest.fixture
def ask(server, client, claude):
    """Send messages in a protocol. Returns the headers, the answer and the prompt's tokens."""

    def chat(messages, stream, **options):
        raw = client.chat.completions.with_raw_response.create(
            model=server.model,
            messages=[{"role": "system", "content": SYSTEM}, *messages],
            max_tokens=16,
            temperature=0,
            stream=stream,
            stream_options={"include_usage": True} if stream else openai.omit,
            **options,
        )
        if not stream:
            reply = raw.parse()
            return raw.headers, reply.choices[0].message.content, reply.usage.prompt_tokens
        *chunks, last = raw.parse()
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        return raw.headers, text, last.usage.prompt_tokens

    def responses(messages, stream, **options):
        raw = client.responses.with_raw_response.create(
            model=server.model,
            instructions=SYSTEM,
            input=messages,
            max_output_tokens=16,
            temperature=0,
            stream=stream,
            **options,
        )
        reply = list(raw.parse())[-1].response if stream else raw.parse()
        return raw.headers, reply.output_text, reply.usage.input_tokens

    def messages_api(messages, stream, extra_body=None):
        request = {"model": server.model, "system": SYSTEM, "messages": messages, "max_tokens": 16}
        request["extra_body"] = {"temperature": 0, **(extra_body or {})}
        if stream:
            with claude.messages.stream(**request) as events:
                headers, reply = events.response.headers, events.get_final_message()
        else:
            raw = claude.messages.with_raw_response.create(**request)
            headers, reply = raw.headers, raw.parse()
        usage = reply.usage
        cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        return headers, reply.content[0].text, usage.input_tokens + cached

    return {"chat": chat, "responses": responses, "messages": messages_api}


PROTOCOLS = pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])


@PROTOCOLS
@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_outlives_the_window(server, ask, protocol, stream):
    headers, answer, tokens = ask[protocol](long_chat(), stream)
    report = fields(headers[HEADER])
    assert "7413" in answer
    assert report["tokens-after"] == tokens < server.window < report["tokens-before"] / 6


@PROTOCOLS
def test_a_request_that_fits_is_not_marked(ask, protocol):
    assert HEADER not in ask[protocol](long_chat()[:3], False)[0]


@PROTOCOLS
@pytest.mark.parametrize("why", ["one long message", "compaction off"])
def test_overflow_gives_the_true_count(http, ask, protocol, why):
    off = why == "compaction off"
    messages = long_chat() if off else [{"role": "user", "content": DOCUMENT}]
    whole = [{"role": "system", "content": SYSTEM}, *messages]
    count = http.post("/tokenize", json={"messages": whole}).json()["count"]
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as refusal:
        ask[protocol](messages, False, extra_body={"farspan": {"compaction": "off"} if off else {}})
    assert f"prompt is too long: {count} tokens > 2048 maximum" in refusal.value.message
    assert "maximum context length is 2048 tokens" in refusal.value.message
    assert HEADER not in refusal.value.response.headers
    if protocol == "messages":
        assert refusal.value.body["error"]["type"] == "invalid_request_error"
    else:
        assert refusal.value.code == "context_length_exceeded"


def test_overflow_on_a_responses_stream_is_a_failed_response(server, client):
    *_, last = client.responses.create(model=server.model, input=DOCUMENT, stream=True)
    assert last.type == "response.failed"
    assert last.response.error.code == "context_length_exceeded"


def test_overflow_of_a_plain_completion_is_worded_the_same(server, client):
    with pytest.raises(openai.BadRequestError, match=r"prompt is too long: \d{4} tokens > 2048"):
        client.completions.create(model=server.model, prompt=DOCUMENT)


def test_truncation_auto_compacts(ask):
    headers, answer, _ = ask["responses"](long_chat(), False, truncation="auto")
    assert HEADER in headers
    assert "7413" in answer


def test_counting_routes_count_what_was_sent(server, claude):
    counted = claude.messages.count_tokens(model=server.model, messages=long_chat())
    assert counted.input_tokens > 6 * server.window


def test_a_client_may_ask_for_more_than_the_window(server, client):
    reply = client.chat.completions.create(
        model=server.model, messages=long_chat(), max_tokens=32_000, temperature=0, stop=["13"]
    )
    assert reply.usage.prompt_tokens <= server.window * 3 // 4


@pytest.mark.tiny_model
def test_client_options(ask):
    chat = long_chat()[:5]
    assert fields(ask["chat"](chat, False, extra_body={"farspan": {"threshold": 600}})[0][HEADER])
    document = [{"role": "user", "content": DOCUMENT}]
    headers, *_ = ask["chat"](document, False, extra_body={"farspan": {"shorten_newest": True}})
    assert fields(headers[HEADER])["compress"] > 2000
    with pytest.raises(openai.BadRequestError, match="treshold: Extra inputs"):
        ask["chat"](chat, False, extra_body={"farspan": {"treshold": 600}})


def test_an_agent_keeps_its_cache_between_compactions(server, client):
    messages, _ = conversation(5, requests=3, large=False, media=False)
    compactions, previous, grown = 0, 0, 0
    for sent in requests_of(messages):
        raw = client.chat.completions.with_raw_response.create(
            model=server.model, messages=sent, max_tokens=1
        )
        usage, count = raw.parse().usage, fields(raw.headers.get(HEADER, "")).get("compactions", 0)
        if count == compactions:
            assert usage.prompt_tokens_details.cached_tokens >= previous - 128
            grown += count > 0
        compactions, previous = count, usage.prompt_tokens
    assert grown


@pytest.mark.tiny_model
def test_the_command_line_shows_what_the_server_sends(server, http, tmp_path, capsys):
    messages, _ = conversation(6, requests=8, media=False)
    messages.insert(1, {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]})
    messages[-1]["content"] += " <|end_of_text|>"
    request = {"messages": messages, "tools": TOOLS}
    (tmp_path / "request.json").write_text(json.dumps(request))
    assert main(["compact", str(tmp_path / "request.json"), "--window", "2048", "--json"]) == 0
    offline = json.loads(capsys.readouterr().out)

    options = {"max_tokens": 1, "return_token_ids": True}
    served = http.post("/v1/chat/completions", json=request | options).json()["prompt_token_ids"]
    assert http.post("/tokenize", json=request | offline).json()["tokens"] == served
    assert offline["report"]["tokens_after"] == len(served)


@pytest.mark.parametrize("stream", [False, True])
def test_tools_work_with_no_flag(server, client, stream):
    request = {"model": server.model, "tools": TOOLS, "temperature": 0, "max_tokens": 48}
    request["messages"] = [{"role": "user", "content": "What is the weather in Oslo?"}]
    if stream:
        chunks = client.chat.completions.create(**request, stream=True)
        calls = [c.function for chunk in chunks for c in chunk.choices[0].delta.tool_calls or ()]
    else:
        reply = client.chat.completions.create(**request)
        calls = [call.function for call in reply.choices[0].message.tool_calls]
    assert calls[0].name == "get_weather"
    assert json.loads("".join(call.arguments or "" for call in calls)) == {"city": "Oslo"}


def test_structured_output_on_a_compacted_conversation(server, client):
    schema = {"type": "object", "properties": {"code": {"type": "integer"}}, "required": ["code"]}
    reply = client.chat.completions.create(
        model=server.model,
        # A small model that is not told of the format may fill its answer with white space.
        messages=[{"role": "system", "content": f"{SYSTEM} Answer in JSON."}, *long_chat()],
        response_format={"type": "json_schema", "json_schema": {"name": "door", "schema": schema}},
        temperature=0,
        max_tokens=32,
    )
    assert json.loads(reply.choices[0].message.content) == {"code": 7413}
