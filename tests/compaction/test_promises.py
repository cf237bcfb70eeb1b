"""The promises of docs/compaction.md, on every request of seeded conversations."""

import copy
import re
from dataclasses import dataclass
from itertools import pairwise

import pytest

from conversations import (
    INJECTION,
    STYLES,
    ToyCounter,
    conversation,
    images,
    memory_of,
    persons_words,
    requests_of,
    text,
    whole,
)
from farspan.compaction.cache import Cache

MAX_TOKENS = None, 100, 400, 100_000


@dataclass
class Run:
    window: int
    max_tokens: int | None
    rules: list
    turns: list
    alternates: bool

    @property
    def room(self):
        return min(self.max_tokens or self.window // 16, self.window // 4)

    @property
    def changed(self):
        return [(sent, result) for sent, result in self.turns if result.report.compacted]


@pytest.fixture(scope="module", params=range(18))
def run(request, fit):
    seed = request.param
    style = STYLES[seed % 3]
    messages, rules = conversation(seed, style, requests=40 if style == "chat" else 12)
    window, max_tokens = (2048, 4096)[seed % 2], MAX_TOKENS[seed // 2 % 4]
    before, checkpoints = copy.deepcopy(messages), Cache(1 << 26)
    counter = ToyCounter(alternates=seed % 5 < 2)
    turns = [
        (sent, fit(sent, window, max_tokens=max_tokens, checkpoints=checkpoints, counter=counter))
        for sent in requests_of(messages)
    ]
    assert messages == before
    assert turns[-1][1].report.compactions >= 2
    return Run(window, max_tokens, rules, turns, counter.alternates)


def test_a_request_is_changed_only_if_it_does_not_fit(run):
    for sent, result in run.turns:
        fits = ToyCounter().prompt(sent) + run.room <= run.window
        assert (result.messages == sent) == fits == (not result.report.compacted)


def test_the_result_fits_and_the_template_accepts_it(run):
    for _, result in run.turns:
        assert ToyCounter(run.alternates).prompt(result.messages) == result.report.tokens_after
        assert result.report.tokens_after + run.room <= run.window


def test_the_system_prompt_and_the_newest_request_are_whole(run):
    for sent, result in run.changed:
        assert result.messages[0] == sent[0]
        newest = [m for m in sent if text(m).startswith("Request ")][-1]
        assert (
            text(newest) in whole(result.messages) if run.alternates else newest in result.messages
        )


def test_nothing_is_shortened_without_a_marker(run):
    for sent, result in run.changed:
        for message in result.messages:
            assert message in sent or "farspan" in text(message) or message["role"] == "assistant"


def test_the_model_is_shown_no_turn_that_it_did_not_write(run):
    for sent, result in run.changed:
        written = [(text(m), m.get("tool_calls")) for m in sent if m["role"] == "assistant"]
        for message in result.messages:
            if message["role"] == "assistant":
                assert (text(message), message.get("tool_calls")) in written


def test_the_newest_call_and_its_results_stay(run):
    for sent, result in run.changed:
        calls = [m["tool_calls"] for m in sent if "tool_calls" in m]
        if calls and ToyCounter().text(str(calls[-1])) > run.window // 16:
            assert calls[-1] in [m.get("tool_calls") for m in result.messages] or (
                "\n  run: " in memory_of(result.messages) or "[…" in memory_of(result.messages)
            )
            continue
        assert result.messages[-1]["role"] == sent[-1]["role"]
        assert [m["tool_calls"] for m in result.messages if "tool_calls" in m][-1:] == calls[-1:]
        if len(text(sent[-1])) < 200 and "farspan" not in text(sent[-1]):
            assert text(sent[-1]) in text(result.messages[-1])


def test_the_newest_request_keeps_its_image(run):
    for sent, result in run.changed:
        newest = [m for m in sent if text(m).startswith("Request ")][-1]
        assert sum(map(images, result.messages)) >= images(newest)


def test_rules_survive_word_for_word_and_in_order(run):
    for sent, result in run.changed:
        said = [rule for rule in run.rules if any(rule in text(m) for m in sent)]
        prompt = "\n".join(map(text, result.messages))
        places = [prompt.index(rule) for rule in said]
        assert places == sorted(places)


def test_a_persons_words_are_whole_sentences_and_have_their_outcome(run):
    for sent, result in run.changed:
        words = " ".join(text(m) for m in sent if text(m).startswith("Request "))
        memory = memory_of(result.messages)
        for quote in re.split(r"\[[^]]*\]|\n", persons_words(memory)):
            if quote := quote.strip():
                assert re.search(rf"(^|\. ){re.escape(quote)}( |$)", words)
                assert quote.endswith((".", "?"))
        assert not re.search(r"^User: Request.*\nUser: Request", memory, re.MULTILINE)


def test_tool_text_cannot_bind_or_forge_the_memory(run):
    for sent, result in run.changed:
        memory = memory_of(result.messages)
        assert INJECTION not in persons_words(memory)
        assert [m for m in result.messages if m["role"] == "system"] == sent[:1]
        prompt = "\n".join(map(text, result.messages))
        assert prompt.count("<farspan-memory>") == prompt.count("</farspan-memory>") == bool(memory)


def test_the_journal_invents_no_name_and_each_stage_shrinks(run):
    for sent, result in run.changed:
        source = "\n".join(f"{text(m)} {m.get('tool_calls')}" for m in sent)
        assert all(name in source for name in re.findall(r"\S+\.py\b", memory_of(result.messages)))
        assert result.report.tokens_before == ToyCounter().prompt(sent)
        removing = [stage for stage in result.report.stages if stage.name != "recall"]
        assert all(stage.tokens_after <= stage.tokens_before for stage in removing)
        assert result.report.tokens_after < ToyCounter().prompt(sent)


def test_between_compactions_the_prompt_only_grows(run):
    for (_, earlier), (_, later) in pairwise(run.turns):
        if later.report.compactions == earlier.report.compactions:
            assert later.messages[: len(earlier.messages)] == earlier.messages


def test_only_much_new_text_forces_two_compactions_in_a_row(run):
    counter = ToyCounter()
    for (before, _), (_, earlier), (after, later) in zip(
        run.turns, run.turns[1:], run.turns[2:], strict=False
    ):
        assert later.report.compactions - earlier.report.compactions in (0, 1)
        if earlier.removed_now and later.removed_now:
            assert counter.prompt(after) - counter.prompt(before) > run.window // 8


def test_a_restart_arrives_at_the_same_prompt(run, fit):
    for sent, result in run.changed[::5]:
        cold = fit(sent, run.window, max_tokens=run.max_tokens, counter=ToyCounter(run.alternates))
        assert (cold.messages, cold.report) == (result.messages, result.report)
