"""A line of the journal for one call and its outcome."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from farspan.compaction.actions import Action
from farspan.compaction.memory.record import LEFT_OUT, Piece
from farspan.compaction.memory.sentences import flat, lines
from farspan.compaction.messages import as_text
from farspan.compaction.stages.templates import ERROR

_READ_TOOL = re.compile(
    r"(?:^|[\W_])(?i:read|view|get|list|ls|search|grep|glob|find|fetch|show|lookup|cat)(?![a-z])"
    r"|(?:Search|Fetch|Read)$"
)
_READ_COMMAND = re.compile(
    r"\s*(?:cd|ls|cat|head|tail|[ef]?grep|rg|wc|tree|pwd|nl|sort|which|echo|view|sed -n"
    r"|find(?!.*-(?:delete|exec(?! grep)))|xargs grep|git (?:status|log|diff|show|blame|grep))\b"
)
_CHECK = re.compile(r"\b(?:py)?tests?\b|\b(?:check|build|lint|tsc|mypy|python3?|node)\b")
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'|2>\s*\S+")
_CD = re.compile(r"cd \S+ && ")
_OLD, _NEW = re.compile(r"old|search|before", re.I), re.compile(r"new|replace|after", re.I)
_FRAMING = re.compile(
    r"</?(?:output|observation|stdout|stderr)>|<returncode>0</returncode>|\x1b\[[\d;?]*[A-Za-z]"
    r"|\A(?:OBSERVATION:|\[[^\n]{1,300}\] Result:)|^\[Python Interpreter[^\n]*"
    r"|<(system-reminder|environment_details)>.*?(?:</\1>|\Z)|(?<=[-=_~^*]{3})[-=_~^*]+",
    re.DOTALL | re.MULTILINE,
)
_EXIT = re.compile(r"<returncode>(-?\d+)</returncode>")
_VERDICT = re.compile(r"\b\d+ (?:pass|fail|error|test)|^(?:OK|PASS|FAIL|Ran \d)|\bSUCCESS|Success")
_NAME = re.compile(r"\b(?=\w*(?:\d|_|[a-z][A-Z]))\w{4,64}")
_SHORT_ARGUMENT, _HEAD, _SHORT_RESULT = 120, 240, 160
_MOST_DETAILS = 16
_SCANNED = 6000
"""Characters that are read at each end of a long argument or result."""

_DOING, _RUNNING, _READING, _GLANCED = 3.5, 2.2, 0.9, 0.45


def call_pieces(
    action: Action, result: str | None, afterwards: str, tokens: Callable[[str], int]
) -> Iterator[Piece]:
    """`afterwards` is the assistant's next message, which shows what in the result mattered."""

    def piece(text: str, weight: float, lead: bool = False) -> Piece:
        text = f"{flat(text)} "
        return Piece(text, tokens(text) - 1, weight, lead) if text.strip() else LEFT_OUT

    reads = is_read(action)
    short, long = _arguments(action)
    head = f"{action.tool}: {_CD.sub('', short, count=1) if reads else short}"
    runs = _CHECK.search(head[:_HEAD]) and not long
    yield piece(head[:_HEAD], _READING if reads else _RUNNING if runs else _DOING, lead=True)
    details = list(islice(lines(f"{head[_HEAD:]}\n{long}".strip()), _MOST_DETAILS + 1))
    for number, span in enumerate(details[:_MOST_DETAILS]):
        yield piece(span, (0.5 if reads else 1.7) / (1 + number / 5))
    if details[_MOST_DETAILS:]:
        yield LEFT_OUT
    if result is None:
        yield piece("→ (no result)", 0, lead=True)
        return
    for value in action.arguments.values():  # a result often repeats the path
        if isinstance(value, str) and 16 < len(value) < _SHORT_ARGUMENT and value in head[:_HEAD]:
            result = result[:_HEAD].replace(value, "…") + result[_HEAD:]
    heeded = set(_NAME.findall(afterwards[:_SCANNED])) - set(_NAME.findall(head))
    yield from (piece(*part) for part in _outcome(result, reads, heeded))


def is_read(action: Action) -> bool:
    """In doubt a call is taken to change something, and is kept for longer."""
    command = action.arguments.get("command") or action.arguments.get("cmd")
    if isinstance(command, list) and command:
        command = command[-1] if "-lc" in command else " ".join(map(str, command))
    if not isinstance(command, str):
        return _READ_TOOL.search(action.tool) is not None
    bare = _QUOTED.sub("", command[:_SCANNED])
    return ">" not in bare and all(map(_READ_COMMAND.match, re.split(r"&&|\|\|?|[;\n]", bare)))


def _arguments(action: Action) -> tuple[str, str]:
    """Those that name the call, and the text of the others. Of an edit, only what it changed.

    Of a file, only its size: a small model that is asked to write it again would copy an extract.
    """
    body = action.file_text or ""
    texts = {name: as_text(value).strip() for name, value in action.arguments.items()}
    if len(body) > _SHORT_ARGUMENT:
        texts = {name: text for name, text in texts.items() if text != body.strip()}
        texts["lines"] = str(len(body.splitlines()))
    texts = {name: text for name, text in texts.items() if not name.startswith("timeout")}
    if len(texts) == 1:
        first, _, rest = next(iter(texts.values())).partition("\n")
        return first[:_SCANNED], _unframed(rest)
    old, new = (next(filter(side.match, texts), None) for side in (_OLD, _NEW))
    changes = [_changes(texts.pop(old), texts.pop(new))] if old and new else []
    named = {n: t for n, t in texts.items() if len(t) <= _SHORT_ARGUMENT and "\n" not in t}
    bare = "path", "file_path", "command"
    short = " ".join(text if name in bare else f"{name}={text}" for name, text in named.items())
    others = (f"{name}: {_unframed(text)}" for name, text in texts.items() if name not in named)
    return short, "\n".join([*changes, *others])


def _changes(old: str, new: str) -> str:
    before, after = (
        dict.fromkeys(map(str.strip, text[:_SCANNED].splitlines())) for text in (old, new)
    )
    added = "\n".join(line for line in after if line and line not in before)
    removed = "\n".join(line for line in before if line and line not in after)
    return "\n".join([f"adds: {added}"] * bool(added) + [f"removes: {removed}"] * bool(removed))


def _unframed(text: str) -> str:
    return "\n".join(filter(None, map(flat, text[:_SCANNED].splitlines())))


def _outcome(result: str, reads: bool, heeded: set[str]) -> Iterator[tuple[str, float, bool]]:
    """Each span's text and weight, and whether it is always shown. An empty one is a gap."""
    size = result.count("\n") + 1
    ends = [result] if len(result) <= 2 * _SCANNED else [result[:_SCANNED], result[-_SCANNED:]]
    text = _unframed(_EXIT.sub(r"exit \1", _FRAMING.sub("", ends[0])))
    others = (_FRAMING.sub("", end) for end in (ends[0][_SCANNED:], *ends[1:]))
    text = "\n".join([text, *filter(None, map(_unframed, others))])
    if text.startswith(("{", "[")):
        text = text.replace('"', "")
    if len(text) <= _SHORT_RESULT:
        first, stop, rest = text.partition(". ")
        fails = any(map(ERROR.search, text.splitlines()))
        yield f"→ {first}{stop}" if text else "→ (no output)", 1.5 if text else 0, True
        yield from [(rest, 1.5, fails)] * bool(rest)
        return
    spans = list(lines(text))
    weights = [_weight(span, at, len(spans), reads, heeded) for at, span in enumerate(spans)]
    ranked = sorted(range(len(spans)), key=lambda at: (-weights[at], -at))[:_MOST_DETAILS]
    if reads and len(spans) > 2 * _MOST_DETAILS:  # a few lines of a long file tell nothing
        ranked = [at for at in ranked if at == ranked[0] or weights[at] > _GLANCED]
    best = None if reads and weights[ranked[0]] < 2 else ranked[0]
    yield f"→ ({size:,} lines)" if best is None and size > 1 else "→", 0, True
    for at in range(len(spans)):
        if at in ranked:
            yield spans[at], weights[at], at == best
        elif at == 0 or at - 1 in ranked:
            yield "", 0, False


def _weight(span: str, at: int, spans: int, reads: bool, heeded: set[str]) -> float:
    """Source code is full of the word "error", so in what was read only a first line can fail."""
    rows = span.splitlines()
    if (not reads or at == 0) and any(map(ERROR.search, rows)):
        return 2.2 if at == 0 or at >= spans - 3 else 1.2
    if not reads and any(map(_VERDICT.search, rows)):
        return 2 if at >= spans - 3 else 1
    weight = (_GLANCED if reads else 0.8) / (1 + min(at, spans - at - 0.5) / 4)
    return weight + 0.3 * min(len(heeded.intersection(_NAME.findall(span))), 3)
