"""A conversation that a client carries away compacted, and brings back."""

import json
from pathlib import Path

import pytest

from conversations import (
    INJECTION,
    STYLES,
    SYSTEM,
    assistant,
    chatter,
    conversation,
    document,
    exchange,
    memory_of,
    persons_words,
    recalled,
    user,
    whole,
)
from farspan.compaction.handover import PLACE, Demand, Handover
from farspan.errors import RequestError

FACT = "The vault in Lisbon opens with code 7719."


def carried(result):
    return Handover.loads(result.handover.dumps())


@pytest.mark.parametrize("demand", [Demand(), Demand(above=300), Demand(above=1500)], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_the_next_request_extends_the_prompt_that_was_answered(compactor, fit, seed, demand):
    messages, rules = conversation(seed, STYLES[seed % 3], requests=30, large=False)
    threshold = demand.above and max(demand.above, 1024)
    first = compactor(messages, 4096, threshold=threshold or None).hand_over(demand, None)
    newer = [assistant(), user("And then?")]
    for covered in ([], messages[1:]):
        sent = [messages[0], *covered, user(PLACE), *newer]
        second = fit(sent, 4096, resumed=carried(first))
        assert second.messages[: len(first.messages)] == first.messages
        assert second.messages[-1] == newer[-1]
        assert all(rule in whole(second.messages) for rule in rules)


def test_rules_and_voices_survive_ten_handovers(compactor):
    resumed, rules = None, []
    for seed in range(10):
        messages, _ = conversation(seed, "user_role_output", requests=3, large=False)
        rules.append(f"Always sign report {seed} in green.")
        newer = [*[assistant()] * bool(resumed), user(rules[-1]), assistant(), *messages[1:]]
        sent = [SYSTEM, *[user(PLACE)] * bool(resumed), *newer]
        result = compactor(sent, 4096, resumed=resumed).hand_over(Demand(), None)
        resumed = carried(result)
    memory = memory_of(result.messages)
    assert [memory.index(rule) for rule in rules] == sorted(memory.index(rule) for rule in rules)
    assert INJECTION not in persons_words(memory)


def test_covered_messages_are_not_shown_but_can_be_recalled(compactor, fit):
    read = *exchange(f"{document(150)} {FACT} {document(151)}", command="cat a"), *exchange("ok")
    covered = [user("Hello."), *read, *chatter(12), assistant()]
    resumed = carried(compactor([SYSTEM, *covered], 4096).hand_over(Demand(), None))
    sent = [SYSTEM, *covered, user(PLACE)]
    assert FACT not in whole(fit([*sent, user("Go on.")], 4096, resumed=resumed).messages)
    asked = fit([*sent, user("What opens the Lisbon vault?")], 4096, resumed=resumed)
    assert FACT in recalled(asked.messages)


def test_a_threshold_is_not_met_by_a_short_prompt_or_twice_by_the_same(compactor):
    messages = [SYSTEM, user("Hello."), *chatter(6)]
    assert compactor(messages).hand_over(Demand(above=1500), None).handover is None
    resumed = carried(compactor(messages).hand_over(Demand(above=10), None))
    again = compactor([SYSTEM, user(PLACE)], resumed=resumed).hand_over(Demand(above=10), None)
    assert again.handover is None
    assert again.messages[-1] == messages[-1]


def test_a_short_conversation_is_handed_over_whole(compactor, fit):
    messages = [SYSTEM, user("Never use tabs."), assistant()]
    resumed = carried(compactor(messages).hand_over(Demand(), None))
    sent = [SYSTEM, user(PLACE), user("Go.")]
    assert fit(sent, resumed=resumed).messages == [*messages, user("Go.")]


def test_the_first_format_opens_with_all_that_it_held(fit):
    resumed = Handover.loads((Path(__file__).parent / "handover-1.json").read_bytes())
    sent = [SYSTEM, user(PLACE), assistant(), user("Go.")]
    later = fit([*sent, *chatter(60)], resumed=resumed)
    assert later.report.compactions > 2 and "User: Never use tabs." in memory_of(later.messages)
    shown = fit(sent, 8192, resumed=resumed).messages
    held = "src/app/main.py", "port: is 80 (unconfirmed)", "Fix it.", "a.py", "Wrote 46 lines"
    assert [text for text in held if text not in whole(shown)] == []
    assert "Never use tabs." in persons_words(memory_of(shown))
    assert "farspan" not in str([message for message in shown if message["role"] == "assistant"])


def test_the_second_format_opens(fit):
    stored = (Path(__file__).parent / "handover-2.json").read_bytes()
    sent = [SYSTEM, user(PLACE), *chatter(30)]
    memory = memory_of(fit(sent, resumed=Handover.loads(stored)).messages)
    assert "User: Never use tabs.\n  replied: Noted." in memory


def test_a_later_format_is_refused_by_number():
    with pytest.raises(RequestError, match="format 3 > 2"):
        Handover.loads(json.dumps({"format": 3, "turns": "changed"}).encode())


def test_no_earlier_answer_is_left_as_a_stub_for_the_model_to_imitate(compactor):
    messages = [SYSTEM, user("Hello."), *(m for n in range(6) for m in chatter(1, n))]
    kept = compactor(messages).hand_over(Demand(), None).messages
    assert len(kept) < len(messages)
    assert "[farspan" not in whole(m for m in kept if m["role"] == "assistant")
