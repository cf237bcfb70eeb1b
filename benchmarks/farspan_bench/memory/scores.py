"""The report: the share of right answers, what each prompt held, and the misses."""

from collections.abc import Sequence
from dataclasses import asdict

from farspan_bench.harness.report import Figure, Report, Section
from farspan_bench.memory.answers import Answer
from farspan_bench.memory.arms import ARMS, Prompt
from farspan_bench.replay.turns import Share

_LABELS = (
    "Grades are model-labelled, and so are the questions, unless they are seeded or come from a "
    "file's quiz. A failed request counts as not right."
)


def add(report: Report, answers: Sequence[Answer], prompts: Sequence[Prompt]) -> None:
    report.results += map(asdict, answers)
    report.extras["prompts"] = list(map(asdict, prompts))
    rows = []
    for arm in ARMS:
        if grades := [answer.grade for answer in answers if answer.arm == arm]:
            share = Share(grades.count("right"), len(grades))
            others = {grade: str(grades.count(grade)) for grade in ("unknown", "wrong", "failed")}
            rows.append({"arm": arm, "right": str(share), **others})
            percent = 100 * share.part / share.whole
            report.figures[f"{arm}, right"] = Figure(percent, "%", more_is_better=True)
    failures = report.failures(answer.error for answer in answers)
    report.add(Section("By arm", rows, notes=[_LABELS, *failures]))
    for key in ("transcript", "kind"):
        report.add(Section(f"Right, by {key}", _shares(answers, key)))
    report.add(_prompts(report, prompts))
    # Too long for a terminal, so only the page has them.
    report.sections.append(Section("Misses", [_miss(a) for a in answers if a.grade != "right"]))


def _shares(answers: Sequence[Answer], key: str) -> list[dict[str, str]]:
    groups: dict[str, dict[str, Share]] = {}
    for answer in answers:
        shares = groups.setdefault(getattr(answer, key), {arm: Share() for arm in ARMS})
        shares[answer.arm].add([answer.grade == "right"])
    return [
        {key: name, **{arm: str(share) for arm, share in shares.items()}}
        for name, shares in groups.items()
    ]


def _prompts(report: Report, prompts: Sequence[Prompt]) -> Section:
    rows = [
        {
            "transcript": prompt.transcript,
            "arm": prompt.arm,
            "window": f"{prompt.window:,}",
            "tokens": f"{prompt.tokens:,}",
            "compactions": "-" if prompt.arm == "window" else str(prompt.compactions),
            "summaries asked for": str(len(prompt.summaries)),
            "cut short": str(sum(reply.finish == "length" for reply in prompt.summaries)),
            "used": str(prompt.summaries_used),
        }
        for prompt in prompts
    ]
    notes = report.failures((reply.error for p in prompts for reply in p.summaries), "summaries")
    notes += [
        f"{prompt.transcript} was never compacted: give a smaller --window."
        for prompt in prompts
        if prompt.arm == "journal" and not (prompt.compactions or prompt.error)
    ]
    return Section("Prompts", rows, notes=notes)


def _miss(answer: Answer) -> dict[str, str]:
    row = asdict(answer)
    error = row.pop("error")
    return row | {"grade": f"failed: {error}" if error else answer.grade}
