"""farspan's own requests to the engine: the summary of a cached prompt, and a prefill."""

import asyncio
import time
import uuid
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from farspan.compaction.handover import SummaryUsage
from farspan.compaction.memory.suffix import continuable, suffix
from farspan.compaction.memory.summary import LEAST_TOKENS, Question
from farspan.compaction.messages import Wire
from farspan.engine.frontend.load import OWN_REQUEST, Load
from farspan.engine.frontend.rendering import Rendering
from farspan.exchange import Exchange, current_exchange
from farspan.tenants import Tenant

_T = TypeVar("_T")
_POLL_SECONDS = 0.05
_MOST_SLICES = 32


class Abandoned(Exception):
    """The conversation has moved on, or its client has gone."""


@dataclass
class OwnRequests:
    """Its methods block, so call them from a worker thread."""

    load: Load
    rendering: Rendering
    tenant: Tenant | None
    conversation: str
    lora: Any
    charged: bool
    """A client asked for this work, and waits for it."""
    usage: SummaryUsage | None = None
    computed: int = 0
    """Prompt tokens that were not cached, and tokens generated."""

    def summarise(self, messages: list[Wire], question: Question) -> str | None:
        prompt = self.rendering.render(messages)[1]
        if (ids := self._continuable(messages, prompt)) is None:
            return None
        ids += suffix(self.rendering, messages, question.instruction)
        room = min(self.load.window - len(ids), question.max_tokens)
        if room < LEAST_TOKENS:
            return None
        schema = StructuredOutputsParams(json=question.schema)
        params = SamplingParams(temperature=0, max_tokens=room, structured_outputs=schema)
        output = self._wait(self._generate(prompt, ids, params))
        answer, cached = output.outputs[0], output.num_cached_tokens or 0
        self.usage = SummaryUsage(len(ids), cached, len(answer.token_ids))
        return str(answer.text) if answer.finish_reason == "stop" else None

    def prefill(self, messages: list[Wire], done: list[int], beside: int) -> list[int]:
        """Cache the prompt past `done`, unless that would evict the `beside` tokens in use."""
        prompt, block = self.rendering.render(messages)[1], self.load.block_tokens
        ids = self._continuable(messages, prompt)
        if ids is None or not self.load.has_room(len(ids) + beside):
            return done
        ends = [len(ids)]
        if prompt["type"] == "token":  # a slice must not cut through an image
            # Only whole blocks are cached, and a request computes its last token in any case.
            start = len(done) if ids[: len(done)] == done else 0
            step = -(-max(self.load.slice_tokens, len(ids) // _MOST_SLICES) // block) * block
            last = (len(ids) - 1) // block * block
            ends = [end + 1 for end in range(last, start // block * block, -step)][::-1]
        params = SamplingParams(temperature=0, max_tokens=1, detokenize=False)
        for end in ends:
            self._wait(self._after_clients())
            self._wait(self._generate(prompt, ids[:end], params.clone()))
        return ids

    def _continuable(self, messages: list[Wire], prompt: Any) -> list[int] | None:
        if prompt["type"] not in ("token", "multimodal") or not self.rendering.opens_reply:
            return None
        return continuable(self.rendering, messages, prompt["prompt_token_ids"])

    def _wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self.rendering.loop).result()

    async def _after_clients(self) -> None:
        """A prefill would hold up a client's first token."""
        while self.load.is_awaited():
            self._check()
            await asyncio.sleep(_POLL_SECONDS)

    async def _generate(self, prompt: Any, ids: list[int], params: SamplingParams) -> Any:
        self._check()
        # The tenant's salt and the conversation's rank apply, and no client's first token is timed.
        own_exchange = Exchange(
            time.time(),
            self.tenant,
            first_token_seen=True,
            conversation=self.conversation,
            charged=self.charged,
        )
        current_exchange.set(own_exchange)
        own = {key: value for key, value in prompt.items() if key not in ("prompt", "arrival_time")}
        params.output_kind = RequestOutputKind.CUMULATIVE
        outputs: list[Any] = []

        async def collect() -> None:
            async for output in self.load.engine.generate(
                {**own, "prompt_token_ids": ids},
                params,
                f"{OWN_REQUEST * (not self.charged)}{uuid.uuid4().hex}",
                lora_request=self.lora,
                reasoning_ended=True,  # else a reasoning model would be let think first
            ):
                outputs[:] = [output]

        task = asyncio.create_task(collect())
        try:
            while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                self._check()
            await task
            return outputs[0]
        finally:
            task.cancel()
            for output in outputs:
                uncached = len(ids) - (output.num_cached_tokens or 0)
                self.computed += uncached + len(output.outputs[0].token_ids)

    def _check(self) -> None:
        if self.rendering.abandoned.is_set():
            raise Abandoned
