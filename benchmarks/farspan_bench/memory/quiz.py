"""Has a model write questions on a transcript that brings none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from farspan_bench.harness.progress import tracked
from farspan_bench.memory.model import Model, Schema, record, written_out
from farspan_bench.replay.transcripts import QuizItem, Transcript

_INSTRUCTION = """\
{part}

Above is {which} of a conversation. Write {count} questions that test whether the assistant \
remembers enough of it to carry on the work, each with its short answer. A question must make \
sense alone, and must not give away its answer. Answer in JSON. Mix these kinds:
{kinds}"""
_EARLIER = "an early part (later turns may change things, so ask only what stays true)"
_KINDS = {
    "fact": "something that the user said or a tool showed",
    "done": "what was finished, and with what result",
    "decision": "what was chosen or rejected, and why",
    "trap": "an action that looks due, but is done already or is not allowed",
    "next": "what is left to do",
}
_TOKENS_PER_QUESTION = 128
_MOST_PER_PART = 10


@dataclass(frozen=True)
class _Written:
    quiz: list[QuizItem]


def write(
    transcript: Transcript, count: int, model: Model, tokens: Callable[[str], int]
) -> tuple[list[QuizItem], list[str]]:
    """The questions, and the errors of the requests that gave none."""
    window = model.endpoint.window
    most = max(1, min(window // 4 // _TOKENS_PER_QUESTION, _MOST_PER_PART))

    def fits(part: str, questions: int) -> bool:
        return questions <= most and tokens(part) <= window // 2

    parts = list(_parts(written_out(transcript.messages), count, fits))
    quiz: list[QuizItem] = []
    errors: list[str] = []
    for number, (part, wanted) in enumerate(tracked(parts, "writing questions", len(parts)), 1):
        is_last = number == len(parts)
        kinds = [kind for kind in _KINDS if is_last or kind != "next"]
        text = _INSTRUCTION.format(
            part=part,
            which="the end" if is_last else _EARLIER,
            count=wanted,
            kinds="\n".join(f"{kind}: {_KINDS[kind]}" for kind in kinds),
        )
        reply = model.ask(text, min(window // 4, 4096), _schema(kinds, wanted))
        if reply.error:
            errors.append(reply.error)
            continue
        try:
            quiz += msgspec.json.decode(reply.text, type=_Written).quiz[:wanted]
        except msgspec.DecodeError as error:
            errors.append(f"the model wrote no quiz: {error}")
    return list(dict.fromkeys(quiz)), errors


def _parts(text: str, count: int, fits: Callable[[str, int], bool]) -> Iterator[tuple[str, int]]:
    """Halve the text and its number of questions until they fit. The end always gets one."""
    if count and fits(text, count):
        yield text, count
    elif count:
        half = len(text) // 2
        cut = text.rfind("\n", half * 3 // 4, half) + 1 or half
        yield from _parts(text[:cut], count // 2, fits)
        yield from _parts(text[cut:], count - count // 2, fits)


def _schema(kinds: list[str], count: int) -> Schema:
    line = {"type": "string", "minLength": 1, "maxLength": 200}
    item = record(kind={"type": "string", "enum": kinds}, question=line, answer=line)
    return record(quiz={"type": "array", "items": item, "minItems": count, "maxItems": count})
