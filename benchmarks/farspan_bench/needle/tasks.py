"""Builds a task, with its haystack, needles and question, and scores an answer. It has no HTTP."""

import random
import re
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from farspan.compaction.messages import Wire
from farspan.errors import FarspanError
from farspan_bench.inputs.prose import Prose
from farspan_bench.needle.languages import Language

_KEYS = {"single": 1, "multi-key": 4, "multi-hop": 3}
"""The places that have a number. All but the first are decoys."""
KINDS = tuple(_KEYS)


@dataclass(frozen=True)
class Task:
    sentences: list[str]
    """The haystack, with the needles in it."""
    question: str
    expected: str
    decoys: list[str]
    language: Language

    def message(self) -> list[Wire]:
        """All in one message."""
        text = f"{self.language.opening}\n\n{''.join(self.sentences).strip()}\n\n{self.question}"
        return [{"role": "user", "content": text}]

    def conversation(self, turns: int) -> list[Wire]:
        """The user sends the haystack in this many parts, and then asks."""
        sentences = [f"{self.language.opening}\n\n", *self.sentences]
        size, messages = -(-len(sentences) // turns), []
        for start in range(0, len(sentences), size):
            part = "".join(sentences[start : start + size]).strip()
            messages.append({"role": "user", "content": part})
            messages.append({"role": "assistant", "content": self.language.acknowledgement})
        return [*messages, {"role": "user", "content": self.question}]

    def is_correct(self, answer: str) -> bool:
        """It has the number and no decoy's. Reasoning is not part of an answer."""
        said = answer.rpartition("</think>")[2].partition("<think>")[0]
        numbers = {n.replace(",", "") for n in re.findall(r"\d{3},\d{3}(?!\d)|\d+", said)}
        return self.expected in numbers and numbers.isdisjoint(self.decoys)


def build(
    kind: str, language: Language, prose: Prose, tokens: int, depth: float, rng: random.Random
) -> Task:
    """`tokens` of text in all. The needle with the answer is at `depth`, from 0 to 1."""
    keys = _KEYS[kind]
    places, people = rng.sample(language.places, keys), rng.sample(language.people, keys)
    numbers = [str(number) for number in rng.sample(range(100_000, 1_000_000), keys)]
    hops = kind == "multi-hop"
    facts = (language.locker, language.keeper) if hops else (language.code,)
    needles = [
        f" {fact.format(place=place, person=person, number=number)}"
        for place, person, number in zip(places, people, numbers, strict=True)
        for fact in facts
    ]
    asked = language.locker_question if hops else language.code_question
    question = asked.format(place=places[0])
    own = sum(map(prose.count, (language.opening, question, *needles)))
    if own >= tokens:
        raise FarspanError(
            f"the {kind} task's own words take {own:,.0f} tokens of {tokens:,}: raise --lengths"
        )
    sentences = prose.take(rng, tokens - own)
    ends = [0.0, *accumulate(map(prose.count, sentences))]
    depths = [depth, *(rng.random() for _ in needles[1:])]
    for at, needle in sorted(zip(depths, needles, strict=True), reverse=True):
        sentences.insert(bisect_left(ends, at * ends[-1]), needle)
    return Task(sentences, question, numbers[0], numbers[1:], language)
