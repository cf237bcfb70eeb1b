"""Through the engine: requests that share a prefix against the same requests unshared.

The prefix is random tokens, and each request ends with an excerpt of it. A model continues such an
excerpt by copying, which it can do only if it reads the prefix rightly.
"""

import asyncio
import random
import statistics
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vllm.inputs import tokens_input
from vllm.sampling_params import SamplingParams

from farspan_kernels.sparse_prefill.chunks import DENSE_TOKENS

if TYPE_CHECKING:
    from farspan.engine.frontend.attention.workers import Workers

MAX_DIFFERENCE = 0.25
"""In log-probability, on average. It leaves room for the rounding of bfloat16 in a deep model."""

_REQUESTS, _EXCERPT, _ANSWER = 4, 12, 24
_Choices = Mapping[int, float]
"""The log-probabilities of the likeliest tokens of one step."""


async def compare_generations(engine: Any, workers: "Workers") -> str | None:
    model, rng = engine.model_config, random.Random(0)
    wanted = max(2048, 3 * engine.vllm_config.cache_config.block_size)  # hybrids' pages are long
    length = min(wanted, model.max_model_len, DENSE_TOKENS) - _EXCERPT - _ANSWER - 1
    vocabulary = model.get_vocab_size()
    prefix = [rng.randrange(vocabulary // 16, vocabulary // 4) for _ in range(length)]
    starts = (length * number // _REQUESTS + 1 for number in range(_REQUESTS))
    prompts = [prefix + prefix[start : start + _EXCERPT] for start in starts]

    async def answer(prompt: list[int], salt: str, tokens: int = _ANSWER) -> list[_Choices]:
        listed = 5 if model.max_logprobs < 0 else min(model.max_logprobs, 5)
        params = SamplingParams(
            temperature=0, max_tokens=tokens, ignore_eos=True, logprobs=listed, detokenize=False
        )
        request = tokens_input(prompt, cache_salt=salt)
        outputs = engine.generate(request, params, uuid.uuid4().hex, data_parallel_rank=rank)
        *_, last = [output async for output in outputs]
        steps = last.outputs[0].logprobs
        return [{token: entry.logprob for token, entry in step.items()} for step in steps]

    rank = 0 if len(engine.engine_core.core_engines) > 1 else None
    salt = uuid.uuid4().hex
    await answer(prefix, salt, 1)
    before = await workers.count_shared()
    together = await asyncio.gather(*(answer(prompt, salt) for prompt in prompts))
    if await workers.count_shared() == before:
        return f"{_REQUESTS} requests on one prefix of {length} tokens never shared it"
    apart = await asyncio.gather(*(answer(prompt, uuid.uuid4().hex) for prompt in prompts))
    return fault_between(together, apart)


def fault_between(
    together: Sequence[Sequence[_Choices]], apart: Sequence[Sequence[_Choices]]
) -> str | None:
    gaps = [gap for pair in zip(together, apart, strict=True) for gap in _gaps(*pair)]
    if not gaps:
        return "requests that share a prefix differ from unshared ones in their first token"
    if not (mean := statistics.fmean(gaps)) <= MAX_DIFFERENCE:
        return (
            f"requests that share a prefix differ from unshared ones by {mean:.3g} > "
            f"{MAX_DIFFERENCE} in log-probability"
        )
    return None


def _gaps(ours: Sequence[_Choices], theirs: Sequence[_Choices]) -> Iterator[float]:
    """For each decoded step until the two part. The first token comes from the prefill."""
    for step, pair in enumerate(zip(ours, theirs, strict=True)):
        chosen = {max(choices, key=choices.__getitem__) for choices in pair}
        if step:
            # A token that is not listed is at most as likely as the last that is.
            one, other = ([c.get(token, min(c.values())) for token in chosen] for c in pair)
            yield max(abs(a - b) for a, b in zip(one, other, strict=True))
        if len(chosen) > 1:
            return
