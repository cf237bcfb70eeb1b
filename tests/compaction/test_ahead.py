"""Checkpoints that are prepared before they are needed."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from conversations import (
    STYLES,
    SYSTEM,
    ToyCounter,
    assistant,
    chatter,
    conversation,
    exchange,
    requests_of,
    user,
    whole,
)
from farspan.compaction.cache import Cache


def noting(claim):
    return lambda messages, question: json.dumps({"goal": ["wait for the build"], "done": [claim]})


def serve(compactor, messages, cache, summarise=None, window=4096):
    """A request, and then the work that follows its reply."""
    made = compactor(messages, window, checkpoints=cache)
    result = made.fit()
    if summarise and made.needs_summary(result):
        made.summarise(result, summarise)
    made = compactor(messages, window, checkpoints=cache)
    ready = made.prepare(result) if made.is_past_soft_mark(result) else None
    return result, ready and ready.messages


@pytest.mark.parametrize("seed", range(6))
def test_the_promises_hold_and_a_compacting_turn_finds_its_prompt_prefilled(compactor, seed):
    messages, rules = conversation(seed, STYLES[seed % 3], requests=70, large=False)
    cache, prepared = Cache(1 << 26), []
    turns = [(sent, *serve(compactor, sent, cache, window=8192)) for sent in requests_of(messages)]
    for (_, earlier, ahead), (sent, later, _) in pairwise(turns):
        assert ToyCounter().prompt(later.messages) == later.report.tokens_after <= 8192 - 512
        assert later.report.compacted == (ToyCounter().prompt(sent) > 8192 - 512)
        assert all(rule in whole(later.messages) for rule in rules if rule in whole(sent))
        if later.report.compactions == earlier.report.compactions:
            assert later.messages[: len(earlier.messages)] == earlier.messages
        else:
            prepared.append(bool(ahead) and later.messages[: len(ahead)] == ahead)
    assert sum(prepared) > len(prepared) / 2


def branch(colour):
    return [SYSTEM, user("Hi."), *chatter(10), *exchange(f"the door is {colour}"), *chatter(13, 1)]


def test_one_summary_serves_all_the_turns_until_the_overflow(compactor):
    cache, asked, messages = Cache(1 << 26), [], branch("red")
    while not compactor(messages, 4096, checkpoints=cache).fit().report.compacted:
        assert serve(compactor, messages, cache, lambda *given: asked.append(given))[1]
        messages = [*messages, *chatter(1, len(messages))]
    assert len(asked) == 1 and len(messages) > len(branch("red")) + 2


def test_branches_that_race_never_see_each_others_summary(compactor):
    cache = Cache(1 << 26)

    def play(colour):
        serve(compactor, branch(colour), cache, noting(f"the door is {colour}"))
        return whole(serve(compactor, [*branch(colour), *chatter(6, 2)], cache)[0].messages)

    colours = ["crimson", "violet", "amber"]
    with ThreadPoolExecutor(6) as threads:
        for colour, prompt in zip(colours * 2, threads.map(play, colours * 2), strict=True):
            assert f"- the door is {colour}" in prompt
            assert [other for other in colours if other in prompt] == [colour]


def test_an_edit_of_the_last_summarised_message_discards_the_summary(compactor):
    cache = Cache(1 << 26)
    assert serve(compactor, branch("red"), cache, noting("the door is red"))[1]
    edited = [*branch("red")[:-1], user("Something else."), *chatter(6, 2)]
    assert serve(compactor, edited, cache)[0].report.summaries == 0


def test_a_late_summary_leaves_the_served_prompt_alone_and_serves_the_next_compaction(compactor):
    cache, longer = Cache(1 << 26), [*branch("red"), *chatter(6, 2)]
    slow = compactor(branch("red"), 4096, checkpoints=cache)
    live = slow.fit()
    served, _ = serve(compactor, longer, cache)
    assert slow.summarise(live, noting("the door is red")).summary
    assert serve(compactor, longer, cache)[0].messages == served.messages
    after = serve(compactor, [*longer, assistant(), user("Go.")], cache)[0]
    assert after.messages[: len(served.messages)] == served.messages
    later = serve(compactor, [*longer, *chatter(14, 3)], cache)[0]
    assert later.report.compactions > served.report.compactions and later.report.summaries == 1
    assert "- the door is red" in whole(later.messages)


def test_a_prepared_checkpoint_is_made_again_when_its_summary_comes(compactor):
    cache, longer = Cache(1 << 26), [*branch("red"), *chatter(6, 2)]
    early = serve(compactor, branch("red"), cache)[1]
    assert early and "- the door is red" not in whole(early)
    ahead = serve(compactor, branch("red"), cache, noting("the door is red"))[1]
    served = serve(compactor, longer, cache)[0]
    assert served.messages[: len(ahead)] == ahead and served.report.summaries == 1


def test_nothing_is_prepared_for_one_long_document(compactor):
    lone = [SYSTEM, user(whole(chatter(26)))]
    assert ToyCounter().prompt(lone) > 3500
    assert serve(compactor, lone, Cache(1 << 26))[1] is None
