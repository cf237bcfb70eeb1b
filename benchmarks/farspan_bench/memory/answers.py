"""A reader answers from one arm's prompt. A grader, who sees no prompt or arm, marks the answer."""

from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from farspan_bench.memory.arms import Prompt
from farspan_bench.memory.model import Model, record
from farspan_bench.replay.transcripts import QuizItem

Grade = Literal["right", "unknown", "wrong"]

QUESTION_TOKENS = 128
"""Room for a question and the words around it."""

# It offers no words for not knowing: a small model would then give those to most questions.
_READ = """\
{prompt}

[question]
You are the assistant in the conversation above. Answer from it alone, in one sentence. Do not \
guess, and call no tool.
{question}"""
_GRADE = """\
Grade an answer against the reference. Reply in JSON with one grade:
right: it says what the reference says, in any words
unknown: it says that it does not know
wrong: it says something else

Question: {question}
Reference: {reference}
Answer: {answer}"""
_SCHEMA = record(grade={"type": "string", "enum": list(get_args(Grade))})


@dataclass
class Answer:
    transcript: str
    arm: str
    kind: str
    question: str
    reference: str
    answer: str = ""
    grade: Grade | Literal["failed"] = "failed"
    error: str | None = None


@dataclass(frozen=True)
class _Graded:
    grade: Grade


def graded(item: QuizItem, prompt: Prompt, reader: Model, grader: Model, max_tokens: int) -> Answer:
    answer = Answer(prompt.transcript, prompt.arm, item.kind, item.question, item.answer)
    answer.error = prompt.error or _read(answer, prompt, reader, max_tokens)
    answer.error = answer.error or _grade(answer, grader, max_tokens)
    return answer


def _read(answer: Answer, prompt: Prompt, reader: Model, max_tokens: int) -> str | None:
    """Fill in the answer, or return why there is none."""
    reply = reader.ask(_READ.format(prompt=prompt.text, question=answer.question), max_tokens)
    answer.answer = reply.text
    return reply.error or (None if reply.text else "the answer is empty: raise --max-tokens")


def _grade(answer: Answer, grader: Model, max_tokens: int) -> str | None:
    """Fill in the grade, or return why there is none."""
    reply = grader.ask(_GRADE.format_map(vars(answer)), max_tokens, _SCHEMA)
    if reply.error:
        return f"grading: {reply.error}"
    try:
        answer.grade = msgspec.json.decode(reply.text, type=_Graded).grade
    except msgspec.DecodeError:
        return f"grading: {reply.text[:100]!r} is no grade"
    return None
