"""With data parallelism, against vLLM's own choice of engine."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from vllm import SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core_client import DPLBAsyncMPClient

from conversations import SYSTEM, chatter, user
from farspan.engine.frontend.client import ClientWrapper
from farspan.engine.frontend.ranks import Conversations
from farspan.exchange import Exchange, current_exchange


def test_a_conversation_stays_on_one_rank_and_conversations_spread():
    chosen, names = [], Conversations()

    async def add_request_async(request):
        chosen.append(DPLBAsyncMPClient.get_core_engine_for_request(core, request))

    core = SimpleNamespace(
        core_engines=[0, 1, 2, 3],
        lb_engines=[[0, 0, 0.0] for _ in range(4)],
        engine_inflight=Counter(),
        reqs_in_flight={},
        streaming_reqs=set(),
        eng_start_index=0,
        client_count=1,
        add_request_async=add_request_async,
    )
    engine = SimpleNamespace(engine_core=core, generate=None, encode=None)
    ClientWrapper(engine, meter=None, metrics=None, tokens=None).install()

    async def ranks(*histories, rank=None):
        for messages in histories:
            current_exchange.set(Exchange(0, conversation=messages and names.name(messages)))
            fields = dict.fromkeys(EngineCoreRequest.__struct_fields__[:9])
            fields |= {"request_id": str(len(chosen)), "sampling_params": SamplingParams()}
            await core.add_request_async(EngineCoreRequest(**fields | {"data_parallel_rank": rank}))
        return set(chosen[-len(histories) :])

    openings = [[SYSTEM, user(f"Task {number}.")] for number in range(40)]
    turns = [[*openings[0], *chatter(count)] for count in range(8)]
    assert len(asyncio.run(ranks(*[""] * 40))) == len(asyncio.run(ranks(*openings))) == 4
    assert len(asyncio.run(ranks(*turns))) == 1
    rollouts = [[*openings[0], *chatter(2, seed)] for seed in range(40)]
    assert len(asyncio.run(ranks(*rollouts))) == 4
    assert len(asyncio.run(ranks(rollouts[7][:4], rollouts[7], [*rollouts[7], *chatter(3)]))) == 1
    assert asyncio.run(ranks(*openings, rank=2)) == {2}
