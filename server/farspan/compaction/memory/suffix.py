"""Continues a prompt's token ids with one more user turn, so that all of it stays cached.

Rendering the conversation again would not: templates strip earlier reasoning at each user turn.
What a template puts between turns is learnt from tiny conversations. Two renders that differ in one
message's text show where that text lies.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from farspan.compaction.messages import Wire

_CALL = {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": "{}"}}
_ANSWER = {"role": "assistant", "content": "One moment."}
_ANSWERING = {
    "enable_thinking": False,
    "thinking": False,
    "add_generation_prompt": False,
    "continue_final_message": True,
}


class Template(Protocol):
    def ids(self, messages: list[Wire], **options: Any) -> list[int]:
        """The prompt, with these options in place of the request's own."""


def continuable(template: Template, messages: list[Wire], ids: list[int]) -> list[int] | None:
    """The prompt of these messages, less what only a reply follows, such as `<think>`."""
    opening, _ = _ways_on(template, messages, "A")
    kept = len(ids) - len(opening)
    return ids[:kept] if ids[kept:] == opening else None


def suffix(template: Template, messages: list[Wire], instruction: str) -> list[int]:
    """Closes the assistant's turn, gives the instruction, and opens a reply with no reasoning.

    The reply opens as the template writes a finished one, as some open new ones with `<think>`.
    """

    def answered(words: str, answer: str) -> list[int]:
        turns = [_user("Hello."), _ANSWER, _user(words), {"role": "assistant", "content": answer}]
        return template.ids(turns, tools=None, **_ANSWERING)

    between = [_ways_on(template, messages, words)[1] for words in "AB"]
    asked, other = answered(instruction, "A"), "B" if instruction.startswith("A") else "A"
    start, end = _shared(asked, answered(other, "A")), _shared(asked, answered(instruction, "B"))
    return between[0][: _shared(*between)] + asked[start:end]


def _ways_on(template: Template, messages: list[Wire], words: str) -> tuple[list[int], list[int]]:
    """From where the two part: the opening of a reply, and a finished reply with a user turn."""

    def ending(text: str) -> list[Wire]:
        if messages[-1]["role"] != "tool":
            return [_user(text)]
        result = {"role": "tool", "tool_call_id": _CALL["id"], "name": "look", "content": text}
        return [
            _user("Hello."),
            {"role": "assistant", "content": "", "tool_calls": [_CALL]},
            result,
        ]

    live = _after(lambda text: template.ids(ending(text), tools=None))
    longer = _after(lambda text: template.ids([*ending(text), _ANSWER, _user(words)], tools=None))
    shared = _shared(live, longer)
    return live[shared:], longer[shared:]


def _after(render: Callable[[str], list[int]]) -> list[int]:
    first, second = render("A"), render("B")
    return first[len(first) - _shared(first[::-1], second[::-1]) :]


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def _user(text: str) -> Wire:
    return {"role": "user", "content": text}
