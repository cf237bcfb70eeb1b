"""Policies, the raw tail, and what a client says of its messages."""

import pytest

from conversations import (
    SYSTEM,
    ToyCounter,
    assistant,
    chatter,
    document,
    exchange,
    memory_of,
    user,
    whole,
)
from farspan.compaction.cache import Cache
from farspan.errors import PromptTooLong, RequestError

RULES = [
    "Never push to main.",
    "Before you change a schema, ask me.",
    "Amounts are to be given in euros.",
    "For the rest of this session, sign off as Quill.",
    "Whenever you quote a price, add the tax.",
    "Put a date on every table.",
    "The billing folder is off limits.",
    "설정 파일은 건드리지 마세요.",
    "보고서는 한국어로만 작성할 것.",
    "이제부터 존댓말로 답해 주세요.",
    "모든 함수에 주석을 달아 줘.",
]


def test_planted_rules_outlive_thirty_nine_compactions_among_look_alikes(fit):
    messages, cache = [SYSTEM, user("Hello.")], Cache(1 << 26)
    for number in range(380):
        rule = RULES[number // 3] if number % 3 == 0 and number // 3 < len(RULES) else ""
        words = f"{document(2)} {rule} Make sure that step {number} works."
        messages += [*exchange(document(60 + number % 9)), assistant(), user(words)]
    result = fit(messages, 8192, checkpoints=cache)
    assert result.report.compactions >= 39
    assert [rule for rule in RULES if rule not in memory_of(result.messages)] == []


def test_an_optional_message_goes_first_and_whole(fit):
    extra = user(f"Background, always nice to have. {document(100)}")
    messages = [SYSTEM, user("Hello."), *chatter(4), assistant(), extra, *chatter(3, 1)]
    result = fit(messages, optional=["Background"])
    assert "Background" not in whole(result.messages)
    assert all(message in result.messages for message in messages if message is not extra)
    assert not all(message in fit(messages).messages for message in messages[:12])


def test_an_optional_message_stays_while_all_fits(fit):
    messages = [SYSTEM, user("Background."), *chatter(2)]
    assert fit(messages, optional=["Background"]).messages == messages


def test_an_optional_result_leaves_its_call_answered(fit):
    messages = [SYSTEM, user("Go."), *exchange(f"DUMP {document(150)}"), *chatter(3)]
    kept = fit(messages, optional=["DUMP"]).messages
    assert kept[kept.index(messages[2]) + 1]["content"] == "[farspan cleared: optional message]"


def test_weights_decide_what_stays_raw(fit):
    table, aside = assistant(f"TABLE {document(9)}"), assistant(f"ASIDE {document(3)}")
    messages = [SYSTEM, user("Hi."), table, user("Ok."), *chatter(12), aside, user("Ok!")]
    messages += [assistant("Yes."), user(document(20))]
    plain = fit(messages).messages
    weighted = fit(messages, importance={"TABLE": 3, "ASIDE": 0.2}).messages
    assert (table in plain, aside in plain) == (False, True)
    assert (table in weighted, aside in weighted) == (True, False)


def test_a_mark_that_names_no_message_is_refused(fit):
    with pytest.raises(RequestError, match=r"optional\[0\]"):
        fit([SYSTEM, user("Hi.")], optional=["absent"])


@pytest.mark.parametrize("keep", [500, 2000, 3500])
def test_the_raw_tail_is_given_in_tokens(fit, keep):
    messages = [SYSTEM, user("Hello."), *chatter(53)]
    result = fit(messages, 8192, keep=keep, threshold=7600, recall=0)
    raw = [message for message in result.checkpoint.messages if message.wire in messages]
    assert keep * 0.6 < sum(ToyCounter().text(message.text) for message in raw) <= keep


def test_the_window_policy_drops_old_turns_and_keeps_nothing_of_them(fit):
    messages = [SYSTEM, user("Never use tabs in src/a/b.py."), *chatter(40)]
    kept = fit([*messages, assistant(), user("And tabs?")], strategy="window").messages
    assert "left out" in memory_of(kept)
    assert "src/a/b.py" not in whole(kept)
    assert kept[-6:-2] == messages[-4:]


def test_the_clear_policy_keeps_every_message_or_refuses(fit):
    messages = [SYSTEM, user("Go."), *(m for n in range(12) for m in exchange(document(30 + n)))]
    kept = fit(messages, strategy="clear").messages
    assert [m["role"] for m in kept] == [m["role"] for m in messages]
    assert kept[3]["content"].startswith("[farspan cleared") and kept[-1] == messages[-1]
    with pytest.raises(PromptTooLong, match="'clear' removes no turn"):
        fit([SYSTEM, user("Hello."), *chatter(400)], strategy="clear")
