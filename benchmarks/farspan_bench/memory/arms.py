"""The prompt that each way of fitting a window leaves at the end of a transcript."""

from contextlib import suppress
from dataclasses import dataclass, field

from farspan.compaction.budget import Policy
from farspan.compaction.cache import Cache
from farspan.compaction.compactor import Compactor
from farspan.compaction.history import History
from farspan.compaction.memory.summary import Question
from farspan.compaction.messages import Message, Wire
from farspan.compaction.token_counts import TokenCounts
from farspan.errors import PromptTooLong, RequestError
from farspan_bench.client.chat import Reply
from farspan_bench.harness.progress import tracked
from farspan_bench.memory.model import Model, written_out
from farspan_bench.replay.counting import slid_out
from farspan_bench.replay.transcripts import Transcript

ARMS = "journal", "summaries", "window"


@dataclass
class Prompt:
    transcript: str
    arm: str
    window: int
    text: str = ""
    tokens: int = 0
    compactions: int = 0
    summaries: list[Reply] = field(default_factory=list)
    """All that were asked for."""
    summaries_used: int = 0
    error: str | None = None


def build(
    arm: str, transcript: Transcript, policy: Policy, counts: TokenCounts, model: Model
) -> Prompt:
    prompt, history = Prompt(transcript.name, arm, policy.window), History(transcript.messages)
    cache = Cache(1 << 29)
    try:
        if arm == "summaries":
            _summarise(transcript, policy, counts, cache, model, prompt.summaries)
        if arm == "window":
            messages = _newest(history, policy, counts)
        else:
            result = Compactor(history, policy, counts, cache).fit()
            messages, prompt.compactions = result.messages, result.report.compactions
            prompt.summaries_used = result.report.summaries
        prompt.text = written_out(messages)
        prompt.tokens = counts.text(prompt.text)
    except RequestError as error:
        prompt.error = str(error)
    return prompt


def _summarise(
    transcript: Transcript,
    policy: Policy,
    counts: TokenCounts,
    cache: Cache,
    model: Model,
    replies: list[Reply],
) -> None:
    """Play each request, and leave in the cache the summaries that a server would have."""

    def ask(messages: list[Wire], question: Question) -> str | None:
        text = written_out([*messages, {"role": "user", "content": question.instruction}])
        replies.append(reply := model.ask(text, question.max_tokens, question.schema))
        return reply.text if reply.finish == "stop" and not reply.error else None

    ends = list(transcript.requests())
    for end in tracked(ends, f"{transcript.name}: turns", len(ends)):
        compactor = Compactor(History(transcript.messages[:end]), policy, counts, cache)
        with suppress(PromptTooLong):  # a server would refuse this turn, and may take the next
            if compactor.needs_summary(result := compactor.fit()):
                compactor.summarise(result, ask)


def _newest(history: History, policy: Policy, counts: TokenCounts) -> list[Wire]:
    """Turns are counted as they are sent. The compactor's upper estimates would keep too few."""

    def cost(turn: list[Message]) -> int:
        return counts.text(written_out([message.wire for message in turn]))

    rest = history.messages[len(history.head) :]
    dropped = slid_out(rest, cost, policy.limit(0) - counts.frame(history.head))
    return [message.wire for message in (*history.head, *rest[dropped:])]
