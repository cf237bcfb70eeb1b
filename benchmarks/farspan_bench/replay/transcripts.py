"""The conversations to play: a seeded one, or a folder of real ones."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from farspan.compaction.files import read_request
from farspan.compaction.messages import Wire
from farspan.errors import FarspanError
from farspan_bench.inputs import workloads

_READ = {
    "name": "read",
    "description": "Read a file.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
}
READ_TOOL: Wire = {"type": "function", "function": _READ}
_RULES = (
    "Never push to the branch release-{n}.",
    "앞으로 모든 커밋 메시지에 티켓 번호 {n}을 꼭 넣어 주세요.",
    "Before you change schema {n}, ask me.",
    "{n}번 서버의 설정 파일은 건드리지 마세요.",
    "Amounts in report {n} are to be given in euros.",
    "{n}번 보고서는 한국어로만 작성할 것.",
)
_Text = Annotated[str, msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class QuizItem:
    kind: _Text
    question: _Text
    answer: _Text


@dataclass(frozen=True)
class Transcript:
    name: str
    messages: list[Wire]
    tools: list[Wire] | None = None
    rules: Sequence[str] = ()
    """Sentences that should be in the last prompt."""
    evidence: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For the index of a question, the messages that its answer needs."""
    quiz: Sequence[QuizItem] = ()
    """Questions to ask once the conversation is over."""

    def requests(self) -> Iterator[int]:
        """The length of the history at each request. The recorded reply comes next."""
        roles = [message["role"] for message in self.messages]
        for end in range(1, len(roles)):
            if roles[end] == "assistant" and roles[end - 1] != "assistant":
                yield end


def seeded(seed: int, tokens: int) -> Transcript:
    """An agent that reads files. Its user states rules in English and Korean as it goes."""
    steps = workloads.steps(seed, tokens * 4, 1000)
    messages: list[Wire] = [{"role": "system", "content": "You review Python code."}]
    messages += workloads.messages(steps)
    spoken = [message for message in messages if message["role"] == "user"]
    rng = random.Random(seed)
    rules = [rule.format(n=rng.randint(10, 99)) for rule in _RULES]
    for number, rule in enumerate(rules):
        spoken[(number + 1) * len(spoken) // (4 * len(rules))]["content"] += f" {rule}"
    messages.append({"role": "assistant", "content": "The review is done."})
    return Transcript(f"seed {seed}", messages, [READ_TOOL], rules)


def read(path: Path) -> list[Transcript]:
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not files:
        raise FarspanError(f"{path} holds no .json file")
    return [_read(file) for file in files]


def _read(file: Path) -> Transcript:
    request = read_request(str(file))
    try:
        evidence = {q["asked_at"]: q["evidence_index"] for q in request.get("questions", ())}
    except (KeyError, TypeError):
        raise FarspanError(f"in {file}, a question needs asked_at and evidence_index") from None
    try:
        quiz = msgspec.convert(request.get("quiz", []), list[QuizItem])
    except msgspec.ValidationError as error:
        wanted = "a list of objects with the strings kind, question and answer"
        raise FarspanError(f"in {file}, quiz must be {wanted}: {error}") from None
    rules = request.get("rules", ())
    return Transcript(file.stem, request["messages"], request["tools"], rules, evidence, quiz)
