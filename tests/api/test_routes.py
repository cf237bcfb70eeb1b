"""The real routes and SDKs over a scripted seam, which is as slow or as broken as a test needs."""

import asyncio
import socket
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
import uvicorn
from fastapi import FastAPI
from prometheus_client import REGISTRY
from vllm import plugins
from vllm.entrypoints.anthropic import api_router as messages_router
from vllm.entrypoints.openai.chat_completion import api_router as chat_router
from vllm.entrypoints.openai.responses import api_router as responses_router
from vllm.entrypoints.serve.instrumentator import metrics as metrics_router
from vllm.plugins.endpoint_plugins.interface import attach_endpoint_plugins

from farspan.api.access import Access
from farspan.api.gate import Gate
from farspan.api.plugin import FarspanPlugin
from farspan.api.replies import HEADER
from farspan.api.services import Services
from farspan.compaction.handover import Handover, SummaryUsage
from farspan.errors import HandedOver, PromptTooLong
from farspan.exchange import current_exchange
from farspan.settings import Settings

PERIOD, SLOW, READ_TIMEOUT = 0.05, 1.5, 1.0
HELLO = [{"role": "user", "content": "Hello."}]
TRIGGERED = [*HELLO, {"type": "compaction_trigger"}]
ON_DEMAND = {"model": "m", "max_tokens": 9, "messages": HELLO, "compaction": {"type": "summarize"}}


class Script:
    """Stands for each of vLLM's handlers, and for its renderer. Every prompt has 500 tokens."""

    model_config = SimpleNamespace(max_model_len=2048, is_encoder_decoder=False)
    tool_server, _merge_inline_system = None, False

    def __init__(self):
        self.seconds, self.error, self.abandoned = SLOW, None, threading.Event()

    async def create_responses(self, request, raw_request):
        try:
            await asyncio.sleep(self.seconds)
        except asyncio.CancelledError:
            self.abandoned.set()
            raise
        if self.error:
            raise self.error
        now = current_exchange.get()
        now.handover, now.summary = Handover([]), SummaryUsage(600, 512, 70)
        raise HandedOver

    create_messages = create_responses

    async def create_chat_completion(self, request, raw_request):
        async def chunks():
            await asyncio.sleep(self.seconds)
            yield 'data: {"id": "late"}\n\ndata: [DONE]\n\n'

        return chunks()

    async def _check_model(self, request):
        return None

    async def render_responses(self, request, **options):
        return SimpleNamespace(engine_input={"type": "token", "prompt_token_ids": [0] * 500})

    async def count_tokens(self, request, raw_request):
        return SimpleNamespace(input_tokens=500)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    app = FastAPI()
    for router in (chat_router, responses_router, messages_router, metrics_router):
        router.attach_router(app)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "load_endpoint_plugins", lambda tasks: [FarspanPlugin()])
        attach_endpoint_plugins(app, ("generate",))
    app.add_middleware(Gate)
    app.state.args = SimpleNamespace(api_key=None, log_error_stack=False)
    app.state.online_renderer = None
    settings = Settings(home=tmp_path_factory.mktemp("home"), keep_alive_seconds=PERIOD)
    services = Services.start(app.state, settings)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        yield app.state, services, f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()
    services.responses.close()


@pytest.fixture
def up(running):
    (state, services, url), script = running, Script()
    state.farspan_services = replace(services, has_seam=True)
    state.farspan_access, state.farspan_sparse = Access(None, []), False
    state.openai_serving_responses = state.anthropic_serving_messages = script
    state.openai_serving_chat = state.online_renderer = script
    options = {"api_key": "none", "max_retries": 0, "timeout": READ_TIMEOUT}
    with (
        openai.OpenAI(base_url=f"{url}/v1", **options) as client,
        anthropic.Anthropic(base_url=url, **options) as claude,
        httpx.Client(base_url=url) as http,
    ):
        yield SimpleNamespace(script=script, state=state, client=client, claude=claude, http=http)


def test_a_slow_compaction_sends_events_and_the_header(up):
    with up.client.responses.stream(model="m", input=TRIGGERED) as stream:
        events = list(stream)
        assert stream._response.headers[HEADER] == "tokens-before=500"
        assert [item.type for item in stream.get_final_response().output] == ["compaction"]
    assert sum(event.type == "response.compaction.compacting" for event in events) > 3
    assert [event.sequence_number for event in events] == list(range(len(events)))


def test_waits_longer_than_a_clients_timeout_succeed(up):
    assert up.client.responses.compact(model="m", input=HELLO).output[0].type == "compaction"
    assert up.claude.beta.messages.create(**ON_DEMAND).stop_reason == "compaction"
    with up.claude.beta.messages.stream(**ON_DEMAND) as stream:
        assert stream.get_final_message().content[0].signature
    [chunk] = up.client.chat.completions.create(model="m", messages=HELLO, stream=True)
    assert chunk.id == "late"


def test_summary_tokens_are_reported_apart(up):
    up.script.seconds = 0
    usage = up.claude.beta.messages.create(**ON_DEMAND).usage
    [summary] = usage.iterations
    assert (summary.input_tokens, summary.cache_read_input_tokens) == (88, 512)
    assert (summary.output_tokens, usage.input_tokens, usage.output_tokens) == (70, 0, 0)
    usage = up.client.responses.create(model="m", input=TRIGGERED).usage
    assert (usage.total_tokens, usage.compaction["total_tokens"]) == (0, 670)
    assert up.client.responses.compact(model="m", input=HELLO).usage.total_tokens == 670


@pytest.mark.parametrize(
    ("default", "kept"),
    [("memory", [False, True]), ("database", [True, True]), ("off", [None] * 2)],
)
def test_where_a_response_goes_if_its_request_does_not_say(up, default, kept):
    up.script.seconds, services = 0, up.state.farspan_services
    settings = services.settings.model_copy(update={"store_default": default})
    up.state.farspan_services = replace(services, settings=settings)
    stored = up.client.responses.create(input=TRIGGERED, store=True).id
    for previous, durable in zip((None, stored), kept, strict=True):
        name = up.client.responses.create(input=TRIGGERED, previous_response_id=previous).id
        chain = asyncio.run(services.responses.load("", name, history=False))
        assert (chain and chain.durable) == durable


def test_a_block_opens_only_for_its_tenant(up):
    up.state.farspan_access = Access(None, ["ann", "bob"])
    up.script.seconds = 0
    ann, bob = (up.claude.with_options(api_key=key).beta.messages for key in ("ann", "bob"))
    again = ON_DEMAND | {"messages": [ann.create(**ON_DEMAND).to_param(), *HELLO]}
    assert ann.create(**again).stop_reason == "compaction"
    with pytest.raises(anthropic.types.CompactionSignatureInvalidError, match="another API key"):
        bob.create(**again)


def test_an_error_after_the_headers_is_an_event_or_a_broken_connection(up):
    up.script.error = PromptTooLong(3000, 2048, "")
    *_, last = up.client.responses.create(model="m", input=TRIGGERED, stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")
    with pytest.raises(anthropic.APIStatusError, match="prompt is too long"):
        list(up.claude.beta.messages.create(**ON_DEMAND, stream=True))
    with pytest.raises(openai.APIConnectionError):
        up.client.responses.compact(model="m", input=HELLO)


@pytest.mark.parametrize(("threshold", "status"), [(499, 200), (500, 400), (None, 400)])
def test_the_headers_wait_unless_the_request_is_sure_to_be_compacted(up, threshold, status):
    up.script.error = PromptTooLong(3000, 2048, "")
    edits = [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": threshold}}]
    fields = {"compaction": None, "context_management": {"edits": edits if threshold else []}}
    reply = up.http.post("/v1/messages", json=ON_DEMAND | fields | {"stream": True})
    assert (reply.status_code, HEADER in reply.headers) == (status, status == 200)


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/responses/compact"])
def test_the_work_ends_when_the_client_goes(up, path):
    up.script.seconds = 60
    body = {"input": HELLO if path.endswith("compact") else TRIGGERED, "stream": True}
    with up.http.stream("POST", path, json=body) as reply:
        next(reply.iter_bytes())
    assert up.script.abandoned.wait(10)


def test_without_the_seam_compaction_is_refused_by_name(up):
    up.state.farspan_services = replace(up.state.farspan_services, has_seam=False)
    with pytest.raises(openai.BadRequestError, match=r"'context_management'.*chat template"):
        up.client.responses.create(input=HELLO, context_management=[{"type": "compaction"}])
    with pytest.raises(anthropic.BadRequestError, match=r"'compaction'.*chat template"):
        up.claude.beta.messages.create(**ON_DEMAND)


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/v1/responses", "conversation"),
        ("/v1/responses/input_tokens", "conversation"),
        ("/v1/responses", "compaction"),
        ("/v1/messages", "thread"),
        ("/v1/messages", "previous_response_id"),
        ("/v1/chat/completions", "context_management"),
    ],
)
def test_a_context_field_that_is_not_read_is_refused_by_name(up, path, field):
    reply = up.http.post(path, json={"input": "Hello.", "messages": HELLO, field: "x"})
    assert reply.status_code == 400
    assert f"'{field}' is not supported" in reply.json()["error"]["message"]


def test_the_gates_refusals_are_counted_with_other_replies(up):
    path = "/v1/chat/completions"
    labels = {"handler": path, "method": "POST", "status": "4xx"}
    before = REGISTRY.get_sample_value("http_requests_total", labels) or 0
    assert up.http.post(path, json={"farspan": {"misspelt": 1}}).status_code == 400
    up.state.farspan_access = Access(None, ["a key"])
    assert up.http.post(path, json={}).status_code == 401
    up.http.get("/health")  # a reply is counted just after it is sent
    assert REGISTRY.get_sample_value("http_requests_total", labels) == before + 2
