"""Brings the cache fields of vLLM's wire models level with OpenAI's. Drop each as vLLM gains it."""

from typing import Any, Literal

from vllm.entrypoints.openai.chat_completion import batch_serving, serving
from vllm.entrypoints.openai.responses import protocol


def accept_long_ttl() -> None:
    """vLLM refuses `ttl: "12h"`. A model holds its own copy of each schema that it contains."""
    options = protocol.PromptCacheOptions, protocol.PromptCacheOptionsParam
    for model in options:
        model.model_fields["ttl"].annotation = Literal["30m", "12h"]
    for container in (
        *options,
        protocol.ResponsesRequest,
        protocol.ResponsesResponse,
        protocol.ResponseCreatedEvent,
        protocol.ResponseInProgressEvent,
        protocol.ResponseCompletedEvent,
        protocol.ResponseIncompleteEvent,
    ):
        container.model_rebuild(force=True)


def report_chat_cache_writes() -> None:
    """OpenAI's SDKs read `cache_write_tokens`, where vLLM writes only `created_cache_tokens`."""
    stock = serving._make_prompt_tokens_details

    def details(*args: Any) -> Any:
        made: Any = stock(*args)
        if made is not None:
            made.cache_write_tokens = made.created_cache_tokens or 0
        return made

    for module in (serving, batch_serving):
        setattr(module, "_make_prompt_tokens_details", details)  # noqa: B010
