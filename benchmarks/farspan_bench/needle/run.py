"""Asks a server each task at each length and depth."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from farspan.compaction.messages import Wire
from farspan.errors import FarspanError
from farspan_bench.client import sizing
from farspan_bench.client.chat import chat
from farspan_bench.client.endpoint import Target, reach
from farspan_bench.harness.progress import tracked
from farspan_bench.harness.report import Report
from farspan_bench.inputs import prose
from farspan_bench.needle import tasks
from farspan_bench.needle.accuracy import Trial, summarise
from farspan_bench.needle.languages import LANGUAGES, language_of

_TURN_TOKENS = 1000
_LONGEST_QUICK_WINDOW = 4096


@dataclass(frozen=True, kw_only=True)
class Options(Target):
    text: Path | None = None
    language: str | None = None
    tasks: Sequence[str] = tasks.KINDS
    lengths: Sequence[int] = ()
    depths: Sequence[int] = ()
    """In percent."""
    trials: int | None = None
    max_tokens: int | None = None


def run(options: Options) -> Report:
    text = prose.read(options.text) if options.text else prose.english()
    if options.language == "ko" and not options.text:
        raise FarspanError("no Korean prose comes with farspan: give some with --text FILE")
    language = options.language or language_of(text)
    depths = sorted({*options.depths}) or range(0, 101, 50 if options.quick else 25)
    repeats = options.trials or (1 if options.quick else 2)
    with reach(options) as endpoint:
        window = endpoint.window
        lengths = sorted({*options.lengths}) or _lengths(window, options.quick)
        sizes = sizing.warm_up(endpoint, text, named_tokenizer=bool(options.tokenizer))
        # Models restate the question, which in Korean can take a hundred tokens.
        restated = round(sizes.prose.count(LANGUAGES[language].locker_question))
        max_tokens = options.max_tokens or max(restated, 24 if options.quick else 64)
        notes = sizes.notes + [f"The prose is {prose.CREDIT}."] * (not options.text)
        if sizes.prose.is_shorter_than(lengths[-1]):
            notes.append("The prose repeats in the longest haystacks: give more with --text.")
        chosen = {"lengths": lengths, "depths": list(depths), "trials": repeats}
        setup = endpoint.setup(options, language=language, max_tokens=max_tokens, **chosen)
        cells = list(product(range(repeats), lengths, dict.fromkeys(options.tasks), depths))
        trials: list[Trial] = []
        with Report("needle", options.out, setup) as report:
            try:
                for repeat, length, kind, depth in tracked(cells, "needle", len(cells)):
                    rng = random.Random(f"{options.seed} {repeat} {length} {kind} {depth}")
                    room = sizes.room(length, max_tokens)
                    task = tasks.build(
                        kind, LANGUAGES[language], sizes.prose, room, depth / 100, rng
                    )
                    reply = chat(endpoint, _messages(task, length, window), max_tokens)
                    correct = not reply.error and task.is_correct(reply.text)
                    trials.append(Trial(kind, length, depth, task.expected, correct, reply))
            finally:
                report.results += map(asdict, trials)
                summarise(trials, window, notes, report)
    return report


def _lengths(window: int, quick: bool) -> list[int]:
    if not quick:
        return [*sizing.doubling(1024, window)[-5:], 2 * window, 4 * window]
    past = [2 * window] * (window <= _LONGEST_QUICK_WINDOW)
    return [*sizing.doubling(512, min(window, 1024)), *past]


def _messages(task: tasks.Task, length: int, window: int) -> list[Wire]:
    """A server may compact a long conversation, but not the newest message."""
    if length <= window:
        return task.message()
    return task.conversation(length // max(1, min(_TURN_TOKENS, window // 8)))
