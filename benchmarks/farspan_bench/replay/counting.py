"""An engine that only counts: the real template, a prefix cache that never evicts, no model."""

from collections.abc import Callable, Iterator, Sequence

from farspan.compaction.budget import Policy
from farspan.compaction.cache import Cache
from farspan.compaction.compactor import Compactor
from farspan.compaction.history import History, turns
from farspan.compaction.memory.suffix import continuable, suffix
from farspan.compaction.memory.summary import Question
from farspan.compaction.messages import Message, Wire
from farspan.compaction.token_counts import Scorers, TokenCounts
from farspan.errors import RequestError
from farspan.tokens.offline import OfflineCounter
from farspan_bench.replay.transcripts import Transcript
from farspan_bench.replay.turns import Played, Turn

_BLOCK = 16


class CountingEngine:
    def __init__(self, counter: OfflineCounter) -> None:
        self.counter = counter
        self._blocks: set[int] = set()

    def compute(self, ids: list[int]) -> int:
        """Cache these tokens. The result is how many were not cached before."""
        name, cached = 0, 0
        for end in range(_BLOCK, len(ids) + 1, _BLOCK):
            name = hash((name, *ids[end - _BLOCK : end]))
            if name in self._blocks and end < len(ids):
                cached = end
            self._blocks.add(name)
        return len(ids) - cached

    def answer(self, prompt: list[Wire], reply: Wire, tools: list[Wire] | None) -> None:
        """A reply is cached as it is generated."""
        self.compute(self.counter.ids([*prompt, reply], tools=tools))


def unlimited(
    transcript: Transcript, counter: OfflineCounter, *, replies: bool
) -> Iterator[Played]:
    """The floor: a window with no end. Without `replies` the recorded ones are computed too."""
    engine = CountingEngine(counter)
    for end in transcript.requests():
        prompt = transcript.messages[:end]
        ids = counter.ids(prompt, tools=transcript.tools)
        turn = Turn(engine.compute(ids), prompt_tokens=len(ids))
        if replies:
            engine.answer(prompt, transcript.messages[end], transcript.tools)
        yield Played(turn)


def compacting(
    transcript: Transcript, counter: OfflineCounter, policy: Policy, scorers: Scorers
) -> Iterator[Played]:
    """The server's own compactor, with pauses long enough for its work in the background."""
    engine, cache = CountingEngine(counter), Cache(1 << 29)
    counter.tools, compactions = transcript.tools, 0

    def summarise(messages: list[Wire], question: Question) -> None:
        if (ids := continuable(counter, messages, counter.ids(messages))) is not None:
            ids += suffix(counter, messages, question.instruction)
            computed = engine.compute(ids)
            turn.background += computed + question.max_tokens
            turn.summary_tokens, turn.summary_cached = len(ids), len(ids) - computed

    for end in transcript.requests():
        history = History(transcript.messages[:end])
        compactor = Compactor(history, policy, TokenCounts(counter, scorers), cache)
        try:
            result = compactor.fit()
        except RequestError as error:
            yield Played(Turn(error=str(error)))
            continue
        ids = counter.ids(result.messages)
        turn = Turn(engine.compute(ids), 0, len(ids), result.report.compactions > compactions)
        compactions = result.report.compactions
        engine.answer(result.messages, transcript.messages[end], transcript.tools)
        if compactor.needs_summary(result):
            compactor.summarise(result, summarise)
        if compactor.is_past_soft_mark(result) and (ready := compactor.prepare(result)):
            ahead = continuable(counter, ready.messages, counter.ids(ready.messages))
            turn.background += engine.compute(ahead or [])
        yield Played(turn, result.messages)


def sliding(transcript: Transcript, counter: OfflineCounter, limit: int) -> Iterator[Played]:
    """The usual way: at each turn, the system prompt and as many of the newest turns as fit."""
    engine, history = CountingEngine(counter), History(transcript.messages)
    counter.tools = transcript.tools
    counts, head = TokenCounts(counter), transcript.messages[: len(history.head)]
    free, start = limit - counts.frame(history.head), len(head)
    for end in transcript.requests():
        before = start
        start += slid_out(history.messages[start:end], counts.messages, free)
        prompt = [*head, *transcript.messages[start:end]]
        try:
            ids = counter.ids(prompt)
        except RequestError as error:
            yield Played(Turn(error=str(error)))
            continue
        turn = Turn(engine.compute(ids), 0, len(ids), start > before)
        engine.answer(prompt, transcript.messages[end], transcript.tools)
        yield Played(turn, prompt)


def slid_out(messages: Sequence[Message], cost: Callable[[list[Message]], int], free: int) -> int:
    """How many old messages must go for the rest to fit in `free` tokens. The last turn stays."""
    grouped = turns(messages)
    dropped, excess = 0, sum(map(cost, grouped)) - free
    for turn in grouped[:-1]:
        if excess <= 0:
            break
        dropped, excess = dropped + len(turn), excess - cost(turn)
    return dropped
