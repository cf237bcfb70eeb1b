"""What the served model is asked to note, and how its answer is checked against the source."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from farspan.compaction import ledger
from farspan.compaction.ledger import ERROR, Entry
from farspan.compaction.memory import Memory, Record
from farspan.compaction.messages import Message, Voice, Wire
from farspan.compaction.quotes import Quote, quotes
from farspan.compaction.recall.search import terms
from farspan.compaction.rules import Rank, rank_of


@dataclass(frozen=True)
class Question:
    instruction: str
    schema: dict[str, Any]
    max_tokens: int


Summarise = Callable[[list[Wire], Question], str | None]
"""Asks the model, as a suffix of these messages' tokens. None unless it answered to the end."""

_INSTRUCTION = """\
The turns above are about to be removed. Write notes to carry on from, as compact JSON.
commitments: the user's standing rules, each copied exactly.
state: findings, decisions and results. Each has a short subject, the evidence (a few words copied \
exactly from a tool result or the user, or "") and a claim.
artifacts: paths and ids that are still needed.
open_questions: what is unresolved.
Invent nothing."""
_LONGEST_GUIDANCE = 4000
_TOKENS_PER_SCALE = 1000
_CLAIMS_PER_SUBJECT = 3
_AROUND_EVIDENCE = 100
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_DOUBT = re.compile(
    r"\b(?:no|not|never|none|cannot|unable|without|fail\w*|error\w*|denied|refused|abort\w*|missing"
    r"|timed?[ -]?out|skip\w*|pending|start\w*|\w+n['’]t|will|would|should|please|if)\b|\?"
    r"|실패|오류|않|못|없|예정",
    re.IGNORECASE,
)


class _Finding(msgspec.Struct):
    subject: str
    evidence: str
    claim: str


class _Notes(msgspec.Struct):
    commitments: list[str]
    state: list[_Finding]
    artifacts: list[str]
    open_questions: list[str]


def question(memory_tokens: int, guidance: str | None) -> Question:
    """Each list and text is bounded, so that even a model which rambles comes to an end."""
    scale = min(max(memory_tokens // 4000, 1), 4)

    def text(chars: int) -> dict[str, Any]:
        return {"type": "string", "maxLength": chars}

    def some(count: int, item: dict[str, Any]) -> dict[str, Any]:
        return {"type": "array", "items": item, "maxItems": count * scale}

    def record(**fields: dict[str, Any]) -> dict[str, Any]:
        closed = {"required": list(fields), "additionalProperties": False}
        return {"type": "object", "properties": fields, **closed}

    schema = record(
        commitments=some(3, text(160)),
        state=some(5, record(subject=text(40), evidence=text(100), claim=text(160))),
        artifacts=some(5, text(100)),
        open_questions=some(2, text(160)),
    )
    extra = f"\nAlso: {guidance[:_LONGEST_GUIDANCE]}" if guidance else ""
    return Question(_INSTRUCTION + extra, schema, _TOKENS_PER_SCALE * scale)


def with_summary(
    memory: Memory, answer: str | None, source: Sequence[Message], tokens: Callable[[str], int]
) -> Memory | None:
    """The memory with as much of the answer as the source bears out. None if that is nothing."""
    try:
        notes = msgspec.json.decode(answer or "", type=_Notes)
    except msgspec.DecodeError:
        return None
    if sum(map(len, (message.content for message in source))) <= len(answer or ""):
        return None
    check = _Check(source, memory, tokens)
    words = list(check.commitments(notes.commitments))
    entries = [entry for text in notes.artifacts for entry in check.artifacts(text)]
    claims = [(_flat(f.subject), claim) for f in notes.state if (claim := check.claim(f))]
    asked = [text for text in map(_flat, notes.open_questions) if check.is_grounded(text)]
    if not (words or entries or claims or asked):
        return None

    by_subject = {_key(r.subject): r for r in reversed(memory.records) if r.subject}
    for subject, claim in claims:
        earlier = by_subject.pop(_key(subject), Record(subject, (), 0)).claims
        said = (*(old for old in earlier if not _agree(old, claim)), claim)
        by_subject[_key(subject)] = Record(subject, said[-_CLAIMS_PER_SUBJECT:], 0)
    records = [*by_subject.values(), *(Record("", (text,), 0) for text in dict.fromkeys(asked))]
    priced = (record._replace(cost=tokens(record.text) + 2) for record in reversed(records))
    return replace(memory.adding(words, entries), records=tuple(priced))


class _Check:
    def __init__(
        self, source: Sequence[Message], memory: Memory, tokens: Callable[[str], int]
    ) -> None:
        self._source, self._tokens = source, tokens
        self._text = "\n".join([memory.block(), *(message.content for message in source)])
        self._terms = set(terms(self._text))
        self._figures = set(_FIGURE.findall(self._text))

    def commitments(self, texts: Sequence[str]) -> Iterator[Quote]:
        """The model only points: what is kept is the person's own whole sentence."""
        wanted = [text for text in map(_flat, texts) if len(terms(text)) > 1]
        for message in self._source:
            if any(text in _flat(message.text) for text in wanted):
                for quote in quotes(message, self._tokens, first=False):
                    if any(_flat(quote.text) in t or t in _flat(quote.text) for t in wanted):
                        yield quote._replace(rank=min(quote.rank, Rank.NAMED))

    def artifacts(self, text: str) -> Iterator[Entry]:
        for term, kind in ledger.terms(text):
            if self._has(term):
                yield Entry(term, kind, self._source[-1].index, True, self._tokens(f" {term}"))

    def claim(self, finding: _Finding) -> str | None:
        """It stands unmarked only beside a line, not the assistant's own, that says as much."""
        claim = _flat(finding.claim)
        if not terms(finding.subject) or not self.is_grounded(f"{_flat(finding.subject)}: {claim}"):
            return None
        voice, line = self._line(finding.evidence.strip())
        if not line:
            return f"{claim} (unconfirmed)"
        # In the same forms: "repair it" is no witness that it was repaired.
        backed = _words(claim) <= _words(line) and _doubts(line) == _doubts(claim)
        mark = "" if backed else " (unconfirmed)"
        return f'{claim}{mark} [{"user" if voice is Voice.PERSON else "tool"}: "{line}"]'

    def is_grounded(self, text: str) -> bool:
        """Its paths, ids, figures and errors occur in the source, and it gives no order."""
        own = terms(text)
        names = [term for term, _ in ledger.terms(text)]
        errors = [word for word in re.findall(r"\w+", text) if ERROR.search(word)]
        return (
            sum(term in self._terms for term in own) * 2 > len(own)
            and all(map(self._has, [*names, *errors]))
            and set(_FIGURE.findall(text)) <= self._figures
            and rank_of(text) is not Rank.RULE
        )

    def _has(self, term: str) -> bool:
        """As a whole: a name that was cut short is another name."""
        return re.search(rf"{re.escape(term)}(?!\w)", self._text) is not None

    def _line(self, evidence: str) -> tuple[Voice | None, str]:
        """The newest line that holds the evidence, with the words around it that the model cut."""
        for message in reversed(self._source if terms(evidence) else ()):
            text = message.text
            if message.voice in (Voice.TOOL, Voice.PERSON) and (at := text.rfind(evidence)) >= 0:
                end = at + len(evidence)
                before = text[max(at - _AROUND_EVIDENCE, 0) : at].rpartition("\n")[2]
                after = text[end : end + _AROUND_EVIDENCE].partition("\n")[0]
                line = _flat(before + evidence + after)
                return message.voice, "" if rank_of(line) is Rank.RULE else line
        return None, ""


def _words(text: str) -> set[str]:
    return {word for word in re.findall(r"\w+", text.casefold()) if terms(word)}


def _doubts(text: str) -> set[str]:
    return {word.lower()[:4] for word in _DOUBT.findall(text)} | (
        {"erro"} if ERROR.search(text) else set()
    )


def _agree(old: str, new: str) -> bool:
    """Whether two claims are the same words, whatever evidence each has."""
    return _bare(old) == _bare(new)


def _bare(claim: str) -> str:
    return re.split(r' \(unconfirmed\)| \[(?:user|tool): "', claim)[0].casefold().rstrip(".")


def _key(subject: str) -> frozenset[str]:
    return frozenset(terms(subject))


def _flat(text: str) -> str:
    return " ".join(text.split())
