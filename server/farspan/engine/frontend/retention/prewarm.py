"""A request that only fills the cache. vLLM must sample one token, which is then dropped."""

from typing import Any

from vllm.sampling_params import SamplingParams


def one_token(params: SamplingParams) -> SamplingParams:
    params = params.clone()
    params.max_tokens, params.min_tokens = 1, 0
    return params


def drop_answer(output: Any, finish_reason: str) -> None:
    for choice in output.outputs:
        choice.text, choice.token_ids = "", []
        choice.logprobs = choice.logprobs and []
        if choice.finish_reason in ("stop", "length"):
            choice.finish_reason, choice.stop_reason = finish_reason, None
