"""Builds each arm's prompt for each transcript, and has the quiz answered from it."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from farspan.compaction.budget import Policy
from farspan.compaction.history import History
from farspan.compaction.token_counts import TokenCounts
from farspan.connection import Connection
from farspan.errors import FarspanError, RequestError
from farspan.tokens.offline import OfflineCounter
from farspan_bench.client.endpoint import Endpoint, Target, reach, served_model
from farspan_bench.harness.progress import tracked
from farspan_bench.harness.report import Report, Section
from farspan_bench.memory import arms, quiz, scores, session
from farspan_bench.memory.answers import QUESTION_TOKENS, Answer, graded
from farspan_bench.memory.model import Model
from farspan_bench.replay import transcripts
from farspan_bench.replay.transcripts import QuizItem, Transcript

_SEEDED_WINDOW, _SMALL_WINDOW = 8192, 2048


@dataclass(frozen=True, kw_only=True)
class Options(Target):
    transcripts: Path | None = None
    questions: int | None = None
    max_tokens: int | None = None
    grader_url: str | None = None
    grader_model: str | None = None


def run(options: Options) -> Report:
    given = transcripts.read(options.transcripts) if options.transcripts else None
    max_tokens = options.max_tokens or (40 if options.quick else 128)
    with ExitStack() as stack:
        endpoint = _with_own_window(stack.enter_context(reach(options)), options)
        reader, grader = Model.warmed_up(endpoint), _grader(endpoint, options, stack)
        counter = OfflineCounter(endpoint.source)
        played = [
            (t, options.window or _window(t, counter, endpoint, options)) for t in given or ()
        ]
        chosen = {"max_tokens": max_tokens, "grader_model": grader.endpoint.model}
        setup = endpoint.setup(options, window=options.window, **chosen)
        report = stack.enter_context(Report("memory", options.out, setup))
        answers: list[Answer] = []
        prompts: list[arms.Prompt] = []
        stack.callback(scores.add, report, answers, prompts)  # also after an interrupt
        for transcript, window in played or [_seeded(endpoint, options)]:
            counter.tools = transcript.tools
            policy = Policy(window, max_tokens + QUESTION_TOKENS, recall=0)
            items = transcript.quiz or _written(transcript, reader, counter, options, report)
            for arm in arms.ARMS if items else ():
                prompt = arms.build(arm, transcript, policy, TokenCounts(counter), reader)
                prompts.append(prompt)
                for item in tracked(items, f"{transcript.name}: {arm}", len(items)):
                    answers.append(graded(item, prompt, reader, grader, max_tokens))
        if not answers:
            raise FarspanError('the model wrote no questions: give each transcript a "quiz"')
    return report


def _with_own_window(endpoint: Endpoint, options: Options) -> Endpoint:
    """`--window` stands for the server's only if the server states none."""
    stated = served_model(endpoint.server, options.model).window or endpoint.window
    if endpoint.window > stated:
        raise FarspanError(f"--window is {endpoint.window:,}, but the server's is only {stated:,}")
    return replace(endpoint, window=stated)


def _grader(endpoint: Endpoint, options: Options, stack: ExitStack) -> Model:
    server, name = endpoint.server, options.grader_model or endpoint.model
    if options.grader_url:
        grading = Connection(options.grader_url, key_variables=("FARSPAN_GRADER_API_KEY",))
        server = stack.enter_context(grading)
        name = served_model(server, options.grader_model).name
    return Model.warmed_up(replace(endpoint, server=server, model=name))


def _seeded(endpoint: Endpoint, options: Options) -> tuple[Transcript, int]:
    window, windows, services = (_SMALL_WINDOW, 2, 1) if options.quick else (_SEEDED_WINDOW, 4, 3)
    window = options.window or min(window, endpoint.window)
    return session.seeded(options.seed, windows * window, services), window


def _window(
    transcript: Transcript, counter: OfflineCounter, endpoint: Endpoint, options: Options
) -> int:
    """The system prompt and the tools, which no compaction shortens, and a quarter of the rest."""
    counter.tools = transcript.tools
    counts, history = TokenCounts(counter), History(transcript.messages)
    try:
        frame = counts.frame(history.head)
        rest = counts.messages(history.messages[len(history.head) :])
    except RequestError as error:
        raise FarspanError(f"in {transcript.name}, {error}") from None
    free = _SMALL_WINDOW if options.quick else max(rest // 4, _SMALL_WINDOW)
    return min(frame + free, endpoint.window)


def _written(
    transcript: Transcript, model: Model, counter: OfflineCounter, options: Options, report: Report
) -> list[QuizItem]:
    count = options.questions or (4 if options.quick else 20)
    items, errors = quiz.write(transcript, count, model, counter.text)
    told = f"The model wrote {len(items)} of {count} questions on {transcript.name}."
    notes = [told, *report.failures(errors)]
    report.add(Section(f"Questions on {transcript.name}", [], notes=notes))
    return items
