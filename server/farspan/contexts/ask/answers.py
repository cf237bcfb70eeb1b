"""The record of an answer, and the hooks that see it being made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from farspan.contexts.ask.client import Reply
from farspan.contexts.documents import LeftOut, Source

Mode = Literal["whole", "selected", "parts"]


@dataclass(frozen=True)
class Answer:
    text: str
    mode: Mode
    sources: Sequence[Source]
    """What the model was shown. In `parts` mode, the parts that had something to say."""
    left_out: Sequence[LeftOut]
    notices: Sequence[str]
    requests: int
    prompt_tokens: int
    """Over all requests, as are the next two."""
    cached_tokens: int
    answer_tokens: int
    first_token_seconds: float
    """From the question to the answer's first token, with all the steps between."""

    @property
    def cached_share(self) -> float:
        return self.cached_tokens / max(self.prompt_tokens, 1)


class Listener:
    """Override what you want to show."""

    def progress(self, doing: str) -> None:
        """What is being waited for."""

    def notice(self, message: str) -> None:
        """Something that limits the answer. It is also in `Answer.notices`."""

    def text(self, piece: str) -> None:
        """The answer, as it is written."""


class Recorder(Listener):
    """Collects one answer's notices and replies, and reports its progress to `listener`."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._notices: list[str] = []
        self.replies: list[Reply] = []

    def progress(self, doing: str) -> None:
        self._listener.progress(doing)

    def notice(self, message: str) -> None:
        self._notices.append(message)
        self._listener.notice(message)

    def answer(
        self, mode: Mode, sources: Sequence[Source], left_out: Sequence[LeftOut], asked_at: float
    ) -> Answer:
        return Answer(
            text=self.replies[-1].text,
            mode=mode,
            sources=sources,
            left_out=left_out,
            notices=self._notices,
            requests=len(self.replies),
            prompt_tokens=sum(reply.prompt_tokens for reply in self.replies),
            cached_tokens=sum(reply.cached_tokens for reply in self.replies),
            answer_tokens=sum(reply.answer_tokens for reply in self.replies),
            first_token_seconds=self.replies[-1].first_token_at - asked_at,
        )
