"""The one place where every protocol's messages become a prompt, and are compacted."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.renderers import ChatParams, TokenizeParams
from vllm.renderers.inputs.preprocess import extract_prompt_len
from vllm.renderers.online_renderer import OnlineRenderer

from farspan.compaction.messages import Wire, read_messages
from farspan.engine.frontend.compacting import PromptFitter, uncompacted
from farspan.engine.frontend.rendering import Rendered, Rendering, adopt_tokenization, logger
from farspan.engine.patches import GENERATING_HANDLERS
from farspan.errors import PromptTooLong
from farspan.exchange import Exchange, current_exchange
from farspan.metrics import Metrics
from farspan.settings import Settings
from farspan.tenants import Tenant
from farspan.tokens.encoding import Tokens

_NO_WINDOW = SimpleNamespace(max_model_len=1 << 62)
_THREADS = 64
"""Many, so that a short request shares the interpreter with long ones and never queues."""


def attach(state: Any, engine: Any, settings: Settings, metrics: Metrics) -> Tokens | None:
    """Put the seam in place of the renderer that vLLM's handlers share. Returns its tokenizer."""
    shared = state.online_renderer
    if shared.renderer.tokenizer is None or shared.use_harmony:
        logger.warning(
            "Compaction and marker sealing are off: vLLM renders this model without a chat template"
        )
        return None
    shared.__class__ = Seam
    shared.tokens = tokens = adopt_tokenization(shared.renderer)
    shared.threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="farspan")
    generating = copy.copy(shared)
    generating.fitter = PromptFitter(settings, engine, metrics, shared.threads)
    generating.adapters = state.openai_serving_models.lora_requests
    for name in GENERATING_HANDLERS:  # a pooling model has none
        if (handler := getattr(state, name, None)) is not None:
            handler.online_renderer = generating
    return tokens


class Seam(OnlineRenderer):
    tokens: Tokens
    threads: ThreadPoolExecutor
    adapters: dict[str, Any]
    fitter: PromptFitter | None = None
    """Only handlers that generate have one. Routes that count tokens count what was sent."""

    async def preprocess_chat(
        self,
        request: Any,
        messages: list[Any],
        tool_dicts: list[dict[str, Any]] | None = None,
        parser: Any = None,
        *,
        skip_mm_cache: bool = False,
        tok_params: TokenizeParams | None = None,
    ) -> tuple[list[Any], list[Any]]:
        """vLLM's own method, run with our function in place of its renderer's last step."""
        exchange = current_exchange.get() or Exchange(time.time())
        unbounded = None if tok_params else self._unbounded(request, exchange)

        async def render(
            conversations: list[Any], chat: ChatParams, tok: TokenizeParams, **options: Any
        ) -> tuple[list[Any], list[Any]]:
            extras = options["prompt_extras"]
            rendering = Rendering(self.renderer, self.tokens, chat, tok, extras)

            def work() -> Rendered:
                wires = read_messages(conversations[0])
                if exchange.tenant:
                    _scope_media(wires, exchange.tenant)
                if self.fitter is None or unbounded is None:
                    return rendering.render(uncompacted(wires, rendering, exchange))
                lora = self.adapters.get(getattr(request, "model", None) or "")
                return self.fitter.fit(wires, tok.max_output_tokens, rendering, lora, exchange)

            try:
                conversation, prompt = await asyncio.wrap_future(self.threads.submit(work))
            finally:
                rendering.abandoned.set()
            return [conversation], [prompt]

        view: Any = copy.copy(self)
        view.renderer = _Intercepted(self.renderer, render)
        return await OnlineRenderer.preprocess_chat(
            view, request, messages, tool_dicts, parser, tok_params=unbounded or tok_params
        )

    async def preprocess_cmpl(
        self,
        request: Any,
        prompts: Any,
        *,
        skip_mm_cache: bool = False,
        tok_params: TokenizeParams | None = None,
    ) -> list[Any]:
        """A plain completion has no turns to compact, but its overflow is worded like the rest."""
        unbounded = None if tok_params else self._unbounded(request, None)
        inputs = await super().preprocess_cmpl(
            request, prompts, skip_mm_cache=skip_mm_cache, tok_params=unbounded or tok_params
        )
        if unbounded:
            window = self.model_config.max_model_len
            size = max((extract_prompt_len(self.model_config, p) for p in inputs), default=0)
            if size >= window:
                raise PromptTooLong(size, window, "Only chat conversations can be compacted.")
        return inputs

    def _unbounded(self, request: Any, exchange: Exchange | None) -> TokenizeParams | None:
        """The request's tokenisation without vLLM's length checks, if they are ours to make."""
        if self.fitter is None:
            return None
        params: TokenizeParams = request.build_tok_params(_NO_WINDOW)
        # `truncation: "auto"` asks for a fit by any means. `truncate_prompt_tokens` names one.
        any_means = (
            isinstance(request, ResponsesRequest) and exchange and self.fitter.compacts(exchange)
        )
        if params.truncate_prompt_tokens is not None and not any_means:
            return None
        return replace(params, max_total_tokens=None, truncate_prompt_tokens=None)


def _scope_media(wires: list[Wire], tenant: Tenant) -> None:
    """vLLM caches media by a client's `uuid`, by which one tenant could use another's image."""
    for wire in wires:
        if isinstance(parts := wire.get("content"), list):
            wire["content"] = [
                {**part, "uuid": tenant.salt(f"media {part['uuid']}")} if part.get("uuid") else part
                for part in parts
            ]


class _Intercepted:
    """A renderer with one method replaced."""

    def __init__(self, renderer: Any, render_chat_async: Callable[..., Awaitable[Any]]) -> None:
        self._renderer = renderer
        self.render_chat_async = render_chat_async

    def __getattr__(self, name: str) -> Any:
        return getattr(self._renderer, name)
