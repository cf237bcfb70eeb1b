"""Answers questions about packed files: whole if they fit, else in steps."""

import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from farspan.connection import DEFAULT_URL
from farspan.contexts.ask.answers import Answer, Listener, Mode, Recorder
from farspan.contexts.ask.client import Client, Message, Reply
from farspan.contexts.ask.prompts import Layout, Turns
from farspan.contexts.documents import Shown, Source, counted
from farspan.contexts.pack.packing import Pack, Paths, pack
from farspan.errors import FarspanError

if TYPE_CHECKING:  # search loads numpy and more, which files that fit should not wait for
    from farspan.contexts.ask.selecting import Selector

_MOST_ANSWER_TOKENS = 8192
_LEAST_ROOM = 200
_FORMS = ("whole", "whole file"), ("compressed", "compressed log"), ("passage", "passage")


def ask(
    question: str,
    files: Paths | Pack,
    *,
    url: str = DEFAULT_URL,
    api_key: str | None = None,
    model: str | None = None,
    everything: bool = False,
    **options: Any,
) -> Answer:
    """One question. `options` are those of `Chat`."""
    with Client(url, api_key, model) as client:
        chat = Chat(files if isinstance(files, Pack) else pack(files), client, **options)
        return chat.ask(question, everything=everything)


class Chat:
    """Questions about one pack. Each sees the questions and answers before it."""

    def __init__(
        self,
        files: Pack,
        client: Client,
        *,
        instructions: str | None = None,
        max_tokens: int | None = None,
        context_tokens: int | None = None,
        temperature: float = 0,
        retain: Literal["30m", "12h", "off"] = "30m",
        listener: Listener | None = None,
    ) -> None:
        files.require_text()
        if not 0 <= temperature <= 2:
            raise FarspanError(f"--temperature is {temperature}: it goes from 0 to 2")
        self._files, self._client, self._listener = files, client, listener or Listener()
        self._max_tokens = max_tokens or min(client.window // 8, _MOST_ANSWER_TOKENS)
        if self._max_tokens >= client.window:
            raise FarspanError(f"--max-tokens {max_tokens:,} fills the window of {client.window:,}")
        limit = min(client.window - self._max_tokens, context_tokens or client.window)
        self._layout = Layout(client, files.tag, instructions, limit)
        self._temperature, self._retain = temperature, retain != "off"
        self._cache = {"mode": "explicit"} | ({"ttl": retain} if self._retain else {})
        self._whole = Shown(files.text, [Source(document.path) for document in files.documents])
        self._tokens = client.estimate(self._whole.text)
        self._counted = self._tokens < 2 * limit
        if self._counted:
            self._tokens = client.count(self._whole.text)
        self._turns: Turns = []

    def load(self) -> None:
        """Have the server read the files, if they fit, before there is a question."""
        if self._fits(["?"]):
            self._listener.progress(f"Reading {self._tokens:,} tokens")
            messages = self._layout.messages(self._whole.text, ["?"], self._retain)
            options = self._cache | {"prewarm": True}
            self._client.chat(messages, lambda _: None, max_tokens=1, prompt_cache_options=options)

    def ask(self, question: str, *, everything: bool = False) -> Answer:
        """With `everything`, files that do not fit are all read in parts, and not searched."""
        if not question.strip():
            raise FarspanError("the question is empty")
        start, recorder, layout = time.perf_counter(), Recorder(self._listener), self._layout

        def send(messages: list[Message], most: int, on_text: Any = lambda _: None) -> Reply:
            fields = {"temperature": self._temperature, "prompt_cache_options": self._cache}
            reply = self._client.chat(messages, on_text, max_tokens=most, **fields)
            recorder.replies.append(reply)
            return reply

        recorder.progress("Counting tokens")
        mode: Mode = "whole" if self._fits([question]) else "parts" if everything else "selected"
        fits = self._fits if mode == "whole" else lambda x: layout.room(x) > layout.limit // 2
        turns = self._recent(question, fits, recorder)
        shown = self._whole if mode == "whole" else self._in_steps(turns, mode, send, recorder)

        recorder.progress(f"Reading {self._tokens:,} tokens" if mode == "whole" else "Answering")
        messages = layout.messages(shown.text, turns, self._retain and mode == "whole")
        reply = send(messages, self._max_tokens, self._listener.text)
        if reply.cut_short:
            recorder.notice(
                f"The answer was cut at {self._max_tokens:,} tokens: raise --max-tokens."
            )
        self._turns = [*turns, reply.text]
        return recorder.answer(mode, shown.sources, self._files.left_out, start)

    def _fits(self, turns: Turns) -> bool:
        """Adding two counts can be a few tokens off, so a close case is counted exactly."""
        spare, margin = self._layout.room(turns) - self._tokens, 16 + self._tokens // 1000
        if abs(spare) > margin:
            return spare > 0
        return self._layout.tokens(self._whole.text, turns) <= self._layout.limit

    def _recent(self, question: str, fits: Callable[[Turns], bool], recorder: Recorder) -> Turns:
        """Drop the oldest questions until the rest fit. Files are never dropped for them."""
        turns = [*self._turns, question]
        while len(turns) > 1 and not fits(turns):
            del turns[:2]
        if dropped := (len(self._turns) + 1 - len(turns)) // 2:
            recorder.notice(f"To make room, the chat forgot {counted(dropped, 'old question')}.")
        return turns

    def _in_steps(
        self, turns: Turns, mode: Mode, send: Callable[..., Reply], recorder: Recorder
    ) -> Shown:
        limit, room = self._layout.limit, self._layout.room(turns)
        if room < _LEAST_ROOM:
            raise FarspanError(
                f"the question and instructions take {limit - room:,} of the prompt's {limit:,} "
                "tokens: shorten them, lower --max-tokens or raise --context-tokens"
            )
        size = f"{'' if self._counted else 'about '}{self._tokens:,} tokens"
        recorder.notice(f"The files do not fit: they take {size}, and there is room for {room:,}.")
        bytes_per_token = len(self._whole.text.encode()) / self._tokens
        if mode == "parts":
            from farspan.contexts.ask.parts import Reader

            reader = Reader(self._files, self._layout, send, recorder, self._max_tokens)
            return reader.notes(turns, bytes_per_token)
        recorder.progress("Searching")
        shown = self._selector.show(turns, bytes_per_token)
        forms = Counter[str](source.form for source in shown.sources)
        listed = ", ".join(counted(forms[form], noun) for form, noun in _FORMS if forms[form])
        recorder.notice(f"Showing an outline, {listed}. --everything reads all of it.")
        return shown

    @cached_property
    def _selector(self) -> "Selector":
        from farspan.contexts.ask.selecting import Selector

        return Selector(self._files, self._layout)
