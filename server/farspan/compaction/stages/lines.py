"""Shortens a text to its telling lines, verbatim and in order."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from farspan.compaction.stages.clear import stub
from farspan.compaction.stages.templates import ERROR, FRAME, NUMBER, templates

_LONGEST = 1000
_PIECE = 400
_MOST_LINES = 500_000
_BREAKS = (". ", "}, ", "},", ", ", ",", " ")
_WARNING = re.compile(r"WARN|[Ww]arning|[Ff]ail|denied|refused|[Tt]imed? ?out|[Nn]ot found")
_PATH = re.compile(r"\w[/\\][\w.-]|\w\.[a-z]{1,4}:\d")
_ENDS = 3
_GAP_CHARS = 16


@dataclass
class _Lines:
    lines: list[str]
    counts: list[int]
    """How many lines share each line's template."""
    samples: set[int]
    """The first line of each template."""

    def is_logged(self, index: int) -> bool:
        """A line that a program printed again and again, unlike a closing brace in code."""
        line, count = self.lines[index], self.counts[index]
        return count >= 5 and (len(line.strip()) > 20 or count * 2 > len(self.lines))

    def render(self, kept: set[int]) -> str:
        out = [f"[farspan compressed: {len(kept):,} of {len(self.lines):,} lines kept]\n"]
        previous = -1
        for index in [*sorted(kept), len(self.lines)]:
            if index > previous + 1:
                out.append("[...]\n" if out[-1].endswith("\n") else "\n[...]\n")
            if index < len(self.lines):
                out.append(self.lines[index])
                if index in self.samples and self.is_logged(index):
                    lead = "" if out[-1].endswith("\n") else "\n"
                    out.append(f"{lead}[{self.counts[index]:,} lines like this]\n")
            previous = index
        return "".join(out)


def compress(text: str, budget: int, tokens: Callable[[str], int]) -> str:
    """`text` if it takes at most `budget` tokens, else its telling lines or, at least, a stub."""
    size = tokens(text)
    if size <= budget:
        return text
    lines = list(_split(text))
    names = templates(lines)
    counts = Counter(names)
    samples = {name: index for index, name in reversed(list(enumerate(names)))}
    source = _Lines(lines, [counts[name] for name in names], set(samples.values()))
    ranks = _rank(source)

    chars = len(text) * budget // size
    while kept := _choose(lines, ranks, chars):
        short = source.render(kept)
        if (used := tokens(short)) <= budget:
            return short
        chars = chars * budget * 19 // (used * 20)
    least = stub("text", text)
    return least if tokens(least) < size else text


def _split(text: str) -> Iterator[str]:
    """Lines with their endings. A very long one, such as minified JSON, is cut at punctuation."""
    # Past a bound on their number, which bounds memory, short lines are joined with the next.
    too_many = text.count("\n") + text.count("\r") > _MOST_LINES
    least = len(text) // _MOST_LINES if too_many else 0
    for match in re.finditer(rf"(?s)(?=.).{{0,{least}}}[^\r\n]*\r?\n?", text):
        line = match[0]
        start = 0
        while len(line) > _LONGEST and len(line) - start > _PIECE:
            low, high = start + _PIECE // 2, start + _PIECE
            cuts = (at + len(mark) for mark in _BREAKS if (at := line.rfind(mark, low, high)) >= 0)
            end = next(cuts, high)
            yield line[start:end]
            start = end
        yield line[start:]


def _rank(source: _Lines) -> list[list[int]]:
    """Line numbers in classes, the most telling class first."""
    lines, counts = source.lines, source.counts
    classes: list[list[int]] = [[] for _ in range(7)]
    errors, warnings, rare, repeated, paths, numbers, rest = classes
    is_log = len(source.samples) * 4 < len(lines)
    for index in sorted(source.samples):
        line = lines[index]
        if ERROR.search(line):
            errors.append(index)
        elif _WARNING.search(line):
            warnings.append(index)
        elif source.is_logged(index):
            repeated.append(index)
        elif is_log:
            rare.append(index)
        elif _PATH.search(line):
            paths.append(index)
        else:
            (numbers if NUMBER.search(line) else rest).append(index)
    last = len(lines) - 1
    ends = [index for step in range(min(_ENDS, len(lines))) for index in (last - step, step)]
    # An error that recurs with other values may be another fault: a second test, another host.
    others = [index for index in range(len(lines)) if index not in source.samples]
    failures = [index for index in others if ERROR.search(lines[index])]
    worded = {NUMBER.sub("0", lines[index]): index for index in failures}
    recurring = [*failures[:-21:-1], *reversed(worded.values())]
    rest = sorted(rest + [index for index in others if not source.is_logged(index)])
    errors.sort(key=lambda index: (counts[index], -index))
    repeated.sort(key=lambda index: -counts[index])
    rare.sort(key=lambda index: counts[index])
    frames = _traces(lines)
    return [ends, errors, frames, warnings, rare, repeated, recurring, paths, numbers, rest]


def _traces(lines: list[str]) -> list[int]:
    """The lines of each distinct stack trace, the last trace first. Its frames may repeat."""
    traces: list[list[int]] = []
    for index, line in enumerate(lines):
        goes_on = bool(traces) and traces[-1][-1] == index - 1
        if FRAME.match(line) or (goes_on and line.startswith(("  ", "\t"))):
            if not goes_on:
                traces.append([])
            traces[-1].append(index)
    distinct = {"".join(lines[index] for index in trace): trace for trace in reversed(traces)}
    # Python names the fault last and Java first, so a long trace is taken from both ends.
    inward = (zip(reversed(trace), trace, strict=True) for trace in distinct.values())
    return list(dict.fromkeys(index for pairs in inward for pair in pairs for index in pair))


def _choose(lines: list[str], ranks: list[list[int]], chars: int) -> set[int]:
    """Each class first gets up to half of what is left, so that no class crowds out the rest."""
    kept: set[int] = set()
    for divisor in (2, 1):
        for rank in ranks:
            allowance = chars // divisor
            for index in rank:
                if allowance < _GAP_CHARS:
                    break
                cost = len(lines[index]) + (0 if index - 1 in kept else _GAP_CHARS)
                if index not in kept and cost <= allowance:
                    kept.add(index)
                    allowance -= cost
                    chars -= cost
    return kept
