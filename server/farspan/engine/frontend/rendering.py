"""Renders messages with vLLM's own renderer, with turn markers sealed and by fast tokenisation."""

import asyncio
import copy
import threading
from dataclasses import replace
from typing import Any, cast

from cachetools import LRUCache
from vllm.logger import init_logger
from vllm.renderers import BaseRenderer, ChatParams, TokenizeParams
from vllm.renderers.hf import HfRenderer

from farspan.compaction.messages import Wire, media_of
from farspan.compaction.token_counts import must_alternate
from farspan.errors import RequestError
from farspan.tokens.encoding import Tokens
from farspan.tokens.markers import SEAL, Markers, unsealed

logger = init_logger("vllm.farspan")

Rendered = tuple[list[Any], Any]
"""vLLM's parsed conversation, and its input for the engine."""


_SAMPLE: list[Wire] = [
    {"role": "user", "content": "."},
    {"role": "assistant", "content": ".", "reasoning": "."},
    {"role": "user", "content": "."},
]
_ALTERNATES: LRUCache[object, bool] = LRUCache(64)
"""By template. Finding out takes renders, and vLLM logs each one that a template refuses."""
_ALTERNATES_LOCK = threading.Lock()


def adopt_tokenization(renderer: BaseRenderer[Any]) -> Tokens:
    """Have the renderer encode its prompts with `Tokens`."""
    tokenizer = renderer.get_tokenizer()
    template = renderer.resolve_chat_template() if isinstance(renderer, HfRenderer) else None
    # Other renderers, such as Mistral's, build ids themselves and never parse text for markers.
    added = tokenizer.added_tokens_decoder.values() if _renders_text(renderer) else ()
    tokens = Tokens(tokenizer, Markers(added, template))
    if tokens.slow_because:
        logger.info("Tokenising with transformers, not fastokens: %s", tokens.slow_because)
    else:
        logger.info("Tokenising with fastokens: it gave the same ids as transformers")
    stock = renderer._tokenize_prompt

    def tokenize(prompt: Any, params: TokenizeParams) -> Any:
        text = prompt["prompt"]
        needs_stock = params.truncate_prompt_tokens is not None or params.return_token_offsets
        if (needs_stock or tokens.slow_because) and SEAL not in text:
            return stock(prompt, params)
        ids = tokens.encode(text, add_special_tokens=params.add_special_tokens)
        return {**prompt, "prompt": unsealed(text), "prompt_token_ids": ids}

    renderer._tokenize_prompt = tokenize  # type: ignore[method-assign]
    return tokens


def _renders_text(renderer: BaseRenderer[Any]) -> bool:
    if isinstance(renderer, HfRenderer):
        return True
    params = ChatParams(chat_template_kwargs={"tokenize": renderer.is_mistral_tokenizer})
    _, prompt = renderer.render_messages([{"role": "user", "content": "."}], params)
    return "prompt_token_ids" not in prompt and hasattr(renderer.tokenizer, "added_tokens_decoder")


def length(rendered: Rendered) -> int:
    return len(rendered[1]["prompt_token_ids"])


class Rendering:
    """One request's template, tools and options: the `Counter` that compaction is handed.

    It is made on the event loop and used from one worker thread. It keeps its last result, so
    the render that shows a prompt to fit is the one that the engine gets.
    """

    def __init__(
        self,
        renderer: BaseRenderer[Any],
        tokens: Tokens,
        chat_params: ChatParams,
        tok_params: TokenizeParams,
        prompt_extras: dict[str, Any],
    ) -> None:
        options = dict(chat_params.chat_template_kwargs)
        options |= {
            key: tokens.markers.seal(options[key]) for key in {"tools", "documents"} & set(options)
        }
        options["tokenize"] = renderer.is_mistral_tokenizer  # the seals need the prompt as text
        self._params = replace(chat_params, chat_template_kwargs=options), tok_params
        self._renderer, self._tokens, self._extras = renderer, tokens, prompt_extras
        self.loop = asyncio.get_running_loop()
        self._last: tuple[list[Wire], Rendered] | None = None
        self.opens_reply = bool(options.get("add_generation_prompt", True))
        self.abandoned = threading.Event()
        """Set when the client has gone, to end the work at the next count."""

    @property
    def scope(self) -> object:
        """What changes a history's tokens, as a sample shows. `tool_choice` seldom does."""
        sample = self.ids(_SAMPLE, add_generation_prompt=False, continue_final_message=False)
        return sample, self._extras  # the client's `cache_salt`, and how media is processed

    @property
    def alternates(self) -> bool:
        template = self._params[0].chat_template
        with _ALTERNATES_LOCK:
            if (key := (self._renderer, template)) not in _ALTERNATES:
                _ALTERNATES[key] = must_alternate(
                    lambda messages: len(self.ids(messages, continue_final_message=False))
                )
            return _ALTERNATES[key]

    def variant(self, abandoned: threading.Event | None = None, **options: Any) -> "Rendering":
        """A copy for another thread, or with other options for the template."""
        other, (chat, tok) = copy.copy(self), self._params
        other.abandoned = abandoned or threading.Event()
        if options:
            changed = replace(chat, chat_template_kwargs=chat.chat_template_kwargs | options)
            other._params, other._last = (changed, tok), None
        return other

    def ids(self, messages: list[Wire], **options: Any) -> list[int]:
        return list(self.variant(None, **options).render(messages)[1]["prompt_token_ids"])

    def text(self, text: str) -> int:
        return self._tokens.count(text)

    def prompt(self, messages: list[Wire]) -> int:
        return length(self.render(messages))

    def render(self, messages: list[Wire]) -> Rendered:
        if self.abandoned.is_set():
            raise RequestError("the client has disconnected")
        if self._last is None or self._last[0] != messages:
            self._last = messages, self._render(messages)
        return self._last[1]

    def _render(self, messages: list[Wire]) -> Rendered:
        media = {part.get("type") for message in messages for part in media_of(message)}
        # With embeddings the template tokenises for itself, and their sender can forge any token.
        markers = Markers((), None) if "prompt_embeds" in media else self._tokens.markers
        arguments = [cast(list[Any], markers.seal_messages(messages))], *self._params
        # An image that enters the cache shared with the engine must be sent; this may be a trial.
        options: dict[str, Any] = {"prompt_extras": self._extras, "skip_mm_cache": True}
        try:
            if media:  # vLLM's media processing is serialised by its event loop
                work = self._renderer.render_chat_async(*arguments, **options)
                conversations, inputs = asyncio.run_coroutine_threadsafe(work, self.loop).result()
            else:
                conversations, inputs = self._renderer.render_chat(*arguments, **options)
        except (AssertionError, AttributeError, LookupError) as error:
            raise RequestError(f"malformed message: {type(error).__name__}: {error}") from error
        conversation = conversations[0]
        conversation[-1:] = unsealed(conversation[-1:])  # `echo` sends this one back
        return conversation, inputs[0]
