"""Plays each transcript with each contender, and reports them against the floor."""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

import httpx

from farspan.compaction.budget import Depth, Policy
from farspan.compaction.messages import text_of
from farspan.connection import Connection
from farspan.engine.frontend.auxiliary_models import AuxiliaryModels
from farspan.errors import FarspanError
from farspan.tokens.offline import OfflineCounter
from farspan_bench.client import endpoint
from farspan_bench.harness.progress import tracked
from farspan_bench.harness.report import Figure, Report, Section
from farspan_bench.replay import counting, fidelity, transcripts
from farspan_bench.replay.meter import EngineMeter
from farspan_bench.replay.remote import Remote
from farspan_bench.replay.transcripts import Transcript
from farspan_bench.replay.turns import Play, Played
from farspan_bench.replay.upstream import Upstream

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Player = Callable[[Transcript], Iterable[Played]]
_COUNTING_MODEL = "ibm-granite/granite-4.0-350m"
_FLOOR = "no limit (the floor)"
_QUICK_WINDOW, _QUICK_TURNS = 2048, 12


@dataclass(frozen=True)
class Options:
    out: Path
    url: str | None = None
    """None counts tokens, with no engine."""
    gateways: Sequence[tuple[str, str]] = ()
    """Each has a style and a URL, and calls the same engine."""
    style: str = "chat"
    model: str | None = None
    tokenizer: str | None = None
    transcripts: Path | None = None
    seed: int = 0
    tokens: int | None = None
    turns: int | None = None
    window: int | None = None
    threshold: int | None = None
    pause: float = 0.2
    upstream_port: int = 8300
    recall_depth: Depth = "deep"
    recall_model: str | None = None
    quick: bool = False


def run(options: Options) -> Report:
    played = transcripts.read(options.transcripts) if options.transcripts else None
    with contextlib.ExitStack() as stack:
        if options.quick:
            threshold, turns = options.threshold or _QUICK_WINDOW, options.turns or _QUICK_TURNS
            options = replace(options, threshold=threshold, turns=turns)
        players, window = (_on_engine if options.url else _counting)(options, stack)
        size = options.tokens or 3 * (options.threshold or window)
        report = stack.enter_context(Report("replay", options.out, asdict(options)))
        for transcript in played or [transcripts.seeded(options.seed, size)]:
            if options.turns and len(ends := list(transcript.requests())) > options.turns:
                messages = transcript.messages[: ends[options.turns - 1] + 1]
                transcript = replace(transcript, messages=messages)
            _compare(transcript, players, report)
    return report


def _on_engine(options: Options, stack: contextlib.ExitStack) -> tuple[dict[str, Player], int]:
    server = stack.enter_context(Connection(str(options.url)))
    served = endpoint.served_model(server, options.model)
    counter = OfflineCounter(options.tokenizer or served.source)
    meter = EngineMeter(server.http, options.pause)
    players: dict[str, Player] = {
        _FLOOR: partial(counting.unlimited, counter=counter, replies=False)
    }
    for style, url in ((options.style, str(options.url)), *options.gateways):
        own = _reached(url, served.name, stack)
        remote = Remote(style, own, served.name, options.threshold, meter).warmed_up()
        players[f"{style} {own.base_url.netloc.decode()}"] = partial(_uncached, remote.play)
    return players, options.window or served.window or counter.window()


def _reached(url: str, model: str, stack: contextlib.ExitStack) -> httpx.Client:
    server = stack.enter_context(Connection(url))
    endpoint.served_model(server, model)
    return server.http


def _uncached(player: Player, transcript: Transcript) -> Iterable[Played]:
    """A first word of its own keeps a play off the cache of those before it."""
    first, *rest = transcript.messages
    first = {**first, "content": f"{secrets.token_hex(2)} {text_of(first)}"}
    return player(replace(transcript, messages=[first, *rest]))


def _counting(options: Options, stack: contextlib.ExitStack) -> tuple[dict[str, Player], int]:
    model = options.model or _COUNTING_MODEL
    counter = OfflineCounter(options.tokenizer or model)
    # A threshold stands for a longer window than this tokenizer's model may have.
    window = options.window or max(counter.window(), 2 * (options.threshold or 0))
    policy = Policy(window, threshold=options.threshold, recall_depth=options.recall_depth)
    own = partial(
        counting.compacting,
        counter=counter,
        scorers=AuxiliaryModels(options.recall_model, None).of(),
    )
    players: dict[str, Player] = {
        _FLOOR: partial(counting.unlimited, counter=counter, replies=True),
        "farspan": partial(own, policy=policy),
        "sliding window": partial(counting.sliding, counter=counter, limit=policy.limit(0)),
    }
    if options.gateways:
        upstream = Upstream(counter)
        stack.enter_context(upstream.listening(options.upstream_port))

        def through(remote: Remote, transcript: Transcript) -> Iterator[Played]:
            upstream.reset()
            return remote.play(transcript)

        for style, url in options.gateways:
            client = _reached(url, model, stack)
            remote = Remote(style, client, model, options.threshold or policy.limit(0), upstream)
            players[f"{style} {client.base_url.netloc.decode()}"] = partial(through, remote)
    return players, window


def _compare(transcript: Transcript, players: dict[str, Player], report: Report) -> None:
    """An interrupted comparison keeps the turns that it has."""
    plays: list[Play] = []
    ends = list(transcript.requests())
    if not ends:
        raise FarspanError(f"{transcript.name} has no assistant message, so no turn to play")
    try:
        for name, player in players.items():
            plays.append(play := Play(transcript.name, name))
            turns = tracked(player(transcript), f"{transcript.name}: {name}", len(ends))
            for played, end in zip(turns, ends, strict=True):
                play.turns.append(played.turn)
                if played.prompt:
                    fidelity.judge(play, transcript, end, played.prompt)
    finally:
        report.results += [
            {**asdict(play), "waited": play.waited, "computed": play.computed} for play in plays
        ]
        rows = [play.row(plays[0].waited) for play in plays]
        rows = [{k: v for k, v in row.items() if any(r[k] != "-" for r in rows)} for row in rows]
        notes = [n for p in plays for n in report.failures((t.error for t in p.turns), p.player)]
        if plays[1:] and plays[1].turns:
            report.figures |= _figures(plays[1])
        report.add(Section(transcript.name, rows, [partial(_plot, plays)], notes))


def _figures(play: Play) -> dict[str, Figure]:
    answered = [turn for turn in play.turns if not turn.error]
    share = 100 * len(answered) / len(play.turns)
    figures = {f"{play.transcript}, turns answered": Figure(share, "%", more_is_better=True)}
    if seconds := [turn.seconds for turn in answered if turn.seconds is not None]:
        figures[f"{play.transcript}, median first token"] = Figure(median(seconds), "s")
    return figures


def _plot(plays: list[Play], axes: "Axes") -> None:
    for play in plays:
        axes.plot(list(accumulate(turn.waited for turn in play.turns)), label=play.player)
    axes.set(xlabel="turn", ylabel="tokens computed while the client waited", yscale="log")
    axes.legend()
