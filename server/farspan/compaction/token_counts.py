"""Token counts: exact for a whole prompt, and an upper estimate for one message."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from farspan.compaction.messages import Message, Wire, arguments_of, as_text
from farspan.compaction.recall.search import Embed
from farspan.compaction.stages.prose import Weigh

# More than chat templates spend around a message, a call and each of its arguments.
_PER_MESSAGE = 16
_PER_CALL = 24
_PER_ARGUMENT = 8


class Counter(Protocol):
    """The model's own template and tokenizer, with the request's tools."""

    @property
    def alternates(self) -> bool:
        """Whether the template refuses two user messages in a row. See `must_alternate`."""

    def prompt(self, messages: list[Wire]) -> int:
        """Tokens of the prompt that these messages render to, images included."""

    def text(self, text: str) -> int:
        """Tokens of this text alone."""


def must_alternate(prompt: Callable[[list[Wire]], int]) -> bool:
    """Whether the template refuses a second user message, or leaves one of the two out."""
    short, long = ({"role": "user", "content": "a " * words} for words in (1, 20))
    try:
        return min(prompt([short, long]), prompt([long, short])) <= prompt([long])
    except Exception:  # a template can raise anything, and renderers wrap that in their own errors
        return True


@dataclass(frozen=True)
class Scorers:
    """Small models that the operator may add."""

    embed: Embed | None = None
    weigh: Weigh | None = None


class TokenCounts:
    def __init__(self, counter: Counter, scorers: Scorers | None = None) -> None:
        self.scorers = scorers or Scorers()
        self.prompt = counter.prompt
        self.text = counter.text
        self._counter = counter

    @property
    def alternates(self) -> bool:
        return self._counter.alternates

    def frame(self, head: Sequence[Message]) -> int:
        """Tokens of the system prompt, the tools and the template's own words."""
        return self.prompt([*(message.wire for message in head), {"role": "user", "content": "."}])

    def message(self, message: Message) -> int:
        if message.cost is None:
            labels = f"{message.wire.get('name') or ''} {message.wire.get('tool_call_id') or ''}"
            message.cost = (
                _PER_MESSAGE
                + sum(self.text(text) for text in (message.text, message.reasoning, labels.strip()))
                + sum(map(self.call, message.calls))
                + self.media(message.media)
            )
        return message.cost

    def messages(self, messages: Iterable[Message]) -> int:
        return sum(map(self.message, messages))

    def least(self, message: Message) -> int:
        """Fewer tokens than any template spends on it. Some drop the text beside a call."""
        return 1 + (0 if message.calls else self.text(message.answer.strip()))

    def reasoning(self, message: Message) -> int:
        """More tokens than a template saves when it drops this message's reasoning."""
        thinks = message.reasoning or len(message.answer) < len(message.text)
        return self.message(message) - self.least(message) if thinks else 0

    @cached_property
    def _bare_frame(self) -> int:
        return self.frame([])

    def call(self, call: Wire) -> int:
        arguments = arguments_of(call)
        text = f"{call.get('id')} {call['function']['name']} {as_text(arguments)}"
        return _PER_CALL + _PER_ARGUMENT * len(arguments) + self.text(text)

    def media(self, parts: list[Wire]) -> int:
        """Only the model's processor knows what an image takes, so render it."""
        if not parts:
            return 0
        content = [*parts, {"type": "text", "text": "."}]
        return self.prompt([{"role": "user", "content": content}]) - self._bare_frame

    def exceeds(self, messages: Sequence[Message], tokens: int) -> bool:
        """True only if the text that every template shows is itself well over `tokens`.

        It stops as soon as it knows, so a long history costs no more than a window of it.
        """
        if sum(len(message.text) + _PER_MESSAGE for message in messages) < tokens * 8:
            return False  # rendering it is as quick
        left = tokens + tokens // 8
        for message in reversed(messages):
            left -= self.least(message)
            if left < 0:
                return True
        return False
