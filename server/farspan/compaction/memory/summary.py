"""What the served model is asked to write, and what is kept of its answer."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from farspan.compaction.memory.blocks import NOTE
from farspan.compaction.memory.evidence import Source
from farspan.compaction.memory.record import Entry, Piece
from farspan.compaction.memory.sentences import flat
from farspan.compaction.messages import Wire, arguments_of, as_text, text_of


@dataclass(frozen=True)
class Question:
    instruction: str
    schema: dict[str, Any]
    max_tokens: int


Summarise = Callable[[list[Wire], Question], str | None]
"""Asks the model, as a suffix of these messages' tokens. None unless it answered to the end."""

LEAST_TOKENS = 96
INSTRUCTION_TOKENS = 280
"""More than the instruction and the template's words around it take."""

_INSTRUCTION = """\
The turns above are about to be removed. Write a summary from which you can carry on without them, \
in at most {words} words. Carry over what still matters from any earlier summary or record. \
Answer in JSON, with a list of short statements for each key:
goal: what the user wants now, and their standing rules, preferences and facts
done: what is finished or was found out, with the result, so that it is not repeated
decisions: what was chosen or rejected, and why
failed: what was tried and did not work, and why
files: files and other things that were made or changed, and their state
next: what is unfinished, in order, and any open questions
Copy paths, names and figures exactly. Say only what the turns show, in their language."""
_SECTIONS = {
    "goal": 0.2,
    "done": 0.35,
    "decisions": 0.2,
    "failed": 0.12,
    "files": 0.12,
    "next": 0.15,
}
"""Each one's share of the lines."""
_TOKENS_PER_LINE = 30
_LONGEST_LINE = 400
_LONGEST_GUIDANCE = 4000
_ECHOED = 30
"""A line that opens with so many characters of our own words is a copy of them."""
_UNCONFIRMED = re.compile(r"^- .* \(unconfirmed: .*\)$", re.MULTILINE)


def question(tokens: int, guidance: str | None) -> Question:
    """The schema keeps an agent from answering with a call, and a small model from rambling on."""
    line = {"type": "string", "maxLength": _longest_line(tokens)}
    lines = tokens / _TOKENS_PER_LINE
    lists = {
        name: {"type": "array", "items": line, "maxItems": max(round(lines * share), 1)}
        for name, share in _SECTIONS.items()
    }
    closed = {"required": list(lists), "additionalProperties": False}
    extra = f"\nAlso: {guidance[:_LONGEST_GUIDANCE]}" if guidance else ""
    instruction = _INSTRUCTION.format(words=tokens * 2 // 50 * 10) + extra
    return Question(instruction, {"type": "object", "properties": lists, **closed}, tokens)


def checked(
    answer: str | None, asked: Question, seen: list[Wire], end: int, tokens: Callable[[str], int]
) -> Entry | None:
    """The summary of the messages before `end`, or None if it is unfit. The model read `seen`."""
    try:
        sections = msgspec.json.decode(answer or "", type=dict[str, list[str]])
    except msgspec.DecodeError:
        return None
    # What an earlier summary made up must not confirm itself.
    source = Source(_UNCONFIRMED.sub("", "\n".join(_texts(seen))))
    pieces, said, doubts = [], set(), 0
    ours = flat(f"{NOTE} {_INSTRUCTION}")
    for name in _SECTIONS:
        heading = f"{name.capitalize()}:\n"
        for line in sections.get(name, ()):
            is_cut = len(line) >= _longest_line(asked.max_tokens)
            is_echo = len(line := flat(line)) > _ECHOED and line[:_ECHOED] in ours
            if line.casefold() in said or is_cut or is_echo or not line:
                doubts += bool(line)
                continue
            said.add(line.casefold())
            if unknown := source.lacks(line):
                line = f"{line} (unconfirmed: {', '.join(unknown)})"
            doubts += bool(unknown) or not source.bears_on(line)
            if heading:
                pieces.append(Piece(heading, tokens(heading), 0, lead=True))
            text, heading = f"- {line}\n", ""
            weight = 0.5 if unknown else 2 if name in ("goal", "next") else 1
            pieces.append(Piece(text, tokens(text), weight))
    if len(said) < 2 or doubts * 2 > len(said):
        return None
    return Entry("summary", end - 0.5, tuple(pieces))


def _longest_line(tokens: int) -> int:
    return min(tokens * 3 // 4, _LONGEST_LINE)


def _texts(messages: list[Wire]) -> Iterator[str]:
    for message in messages:
        yield text_of(message)
        yield as_text(message.get("reasoning") or "")
        for call in message.get("tool_calls") or ():
            yield call["function"]["name"]
            yield from (f"{key} {as_text(value)}" for key, value in arguments_of(call).items())
