"""A retained prefix after other traffic of three times the KV pool, against one that is not."""

import random
from collections.abc import Iterator

import httpx

from farspan.engine.launcher.launch import count_gpus
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.client.timing import first_token, fresh_prompt
from farspan_bench.server import serving

SCALE = 16 if count_gpus() else 1
POOL_TOKENS, PREFIX_TOKENS, OTHER_TOKENS = 8192 * SCALE, 3000 * SCALE, 1024 * SCALE
BLOCK_TOKENS, QUESTION_TOKENS = 32, 20


def run(options: Options) -> Iterator[Ratio]:
    rng = random.Random(0)
    pool = "--block-size", BLOCK_TOKENS, "--num-gpu-blocks-override", POOL_TOKENS // BLOCK_TOKENS
    # A tier would hold all of this traffic, and so keep the prefix that is not retained too.
    flags = *pool, "--max-model-len", POOL_TOKENS // 2, *(("--kv-offloading-size", 0) * (SCALE > 1))
    with (
        serving(options.model, *map(str, flags)) as server,
        httpx.Client(base_url=server.url, timeout=None) as client,
    ):
        retained, plain = (fresh_prompt(client, rng, PREFIX_TOKENS) for _ in range(2))
        first_token(client, retained, prompt_cache_retention="24h")
        first_token(client, plain)  # the newer, so stock vLLM would keep this one longer
        for _ in range(3 * POOL_TOKENS // OTHER_TOKENS):
            first_token(client, fresh_prompt(client, rng, OTHER_TOKENS))
        question = fresh_prompt(client, rng, QUESTION_TOKENS)
        warm, cold = (first_token(client, prefix + question) for prefix in (retained, plain))
    yield Ratio("retained", "tokens", warm.cached_tokens, PREFIX_TOKENS, "prefix", at_least=0.95)
    yield Ratio("not retained", "tokens", cold.cached_tokens, PREFIX_TOKENS, "prefix")
    yield Ratio("first token", "s", warm.seconds, cold.seconds, "not retained", at_most=0.1)
