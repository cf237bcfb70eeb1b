"""What the model is shown of the items around a compaction item, for each kind of client."""

import msgspec
import pytest

from farspan.api.capsule import readable
from farspan.api.fields import read_options
from farspan.api.responses import compaction_items
from farspan.api.responses.reading import Options, as_compaction, read
from farspan.compaction.handover import PLACE, Demand
from farspan.errors import BadField
from farspan.store.responses import Turn

TRIGGER = {"type": "compaction_trigger"}
HERE = {"role": "user", "content": PLACE}


def said(role, text):
    return {"role": role, "content": text}


def exchange(n):
    return [
        said("user", f"Question {n}."),
        {"type": "function_call", "call_id": f"call_{n}", "name": "run", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"call_{n}", "output": f"Output {n}."},
        said("assistant", f"Answer {n}."),
    ]


RULES, NEXT = said("developer", "Be brief."), said("user", "And now?")
PAST = [*exchange(1), said("developer", "The sandbox has changed."), *exchange(2)]
ORIGINALS = [*exchange(1), *exchange(2)]


@pytest.fixture
def reading(capsules):
    def of(items, earlier=(), **fields):
        body = {"input": items, **fields}
        return read(body, read_options(Options, body), earlier, capsules)

    return of


@pytest.fixture
def compact(reading, capsules, handover):
    def of(items, earlier=()):
        found = reading([*items, TRIGGER], earlier)
        label = compaction_items.label(found.own, found.history, found.fields["input"])
        return {"type": "compaction", "encrypted_content": capsules.seal(label, handover)}

    return of


def test_originals_that_are_sent_again_are_left_to_recall(reading, compact, handover):
    found = reading([RULES, *PAST, compact([RULES, *PAST]), NEXT])
    assert found.fields["input"] == [RULES, *ORIGINALS, HERE, NEXT]
    assert found.resumed == handover


def test_the_leading_rules_come_back_unless_the_client_has_its_own(reading, compact):
    item, newer = compact([RULES, *PAST]), said("system", "Be thorough.")
    assert reading([item, NEXT]).fields["input"] == [RULES, HERE, NEXT]
    assert reading([newer, item, NEXT]).fields["input"] == [newer, HERE, NEXT]
    assert reading([item, NEXT], instructions="Be brief.").fields["input"] == [HERE, NEXT]
    again = compact([item, *exchange(3)])
    assert reading([again, NEXT]).fields["input"] == [RULES, HERE, NEXT]


def test_declared_tools_outlive_a_compaction(reading, compact):
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function"}]}
    item = compact([*exchange(1), tools, *exchange(2)])
    assert reading([RULES, item]).fields["input"] == [RULES, tools, HERE]


def test_codex_keeps_copies_of_the_users_words_and_adds_new_ones(reading, compact):
    copy = {"type": "message", "role": "user", "content": [{"text": "Question 2."}]}
    cut, new = said("user", "Que…3 tokens truncated…1."), said("user", "The folder is now /b.")
    first = compact([RULES, *PAST])
    found = reading([RULES, cut, new, copy, first, NEXT])
    assert found.fields["input"] == [RULES, cut, copy, HERE, new, NEXT]
    second = compact([RULES, copy, first, *exchange(3)])
    kept = [RULES, copy, said("user", "Question 3.")]
    assert reading([*kept, second]).fields["input"] == [*kept, HERE]


def test_a_history_that_was_never_compacted_is_not_hidden(reading, compact, handover):
    older, item = compact(exchange(0)), compact(exchange(3))
    found = reading([older, *ORIGINALS, item, NEXT])
    assert found.fields["input"] == [HERE, said("user", readable(handover)), *ORIGINALS, NEXT]


def test_trimmed_originals_are_still_covered(reading, compact):
    trimmed = [item | {"output": "."} if "output" in item else item for item in ORIGINALS]
    trimmed[-1] = said("assistant", "Ans")
    assert reading([*trimmed, compact(ORIGINALS)]).fields["input"] == [*trimmed, HERE]


def test_an_item_does_not_grow_with_a_stored_chain(reading, compact):
    turns, sizes = [], []
    for n in range(10, 40):
        item = compact(exchange(n), turns)
        turns.append(Turn(*map(msgspec.json.encode, (exchange(n), [item]))))
        sizes.append(len(item["encrypted_content"]))
    assert max(sizes) < sizes[1] + 16
    originals = [item for n in range(10, 40) for item in exchange(n)]
    assert reading([NEXT], turns).fields["input"] == [*originals, HERE, NEXT]


def test_demands(reading):
    managed = [{"type": "compaction", "compact_threshold": 900}]
    assert reading(PAST).demand is None
    assert reading([*PAST, TRIGGER]).demand == Demand(answer=False)
    assert reading("Hello.", context_management=managed).demand == Demand(above=900)
    assert reading(PAST, context_management=[{"type": "compaction"}]).demand.above > 1 << 40


def test_a_stored_conversation_is_compacted_under_the_prompt_that_is_cached():
    earlier = [Turn(b"[]", b"[]", b'{"instructions": "Be brief.", "tools": [1]}')]
    asked = as_compaction({"instructions": None, "tools": []}, earlier)
    assert (asked["instructions"], asked["tools"], asked["input"]) == ("Be brief.", [], [TRIGGER])


@pytest.mark.parametrize(
    ("items", "fields", "cause"),
    [
        ([TRIGGER, NEXT], {}, "must be the last"),
        ([RULES, TRIGGER], {}, "nothing to compact"),
        ([{"type": "compaction"}], {}, "encrypted_content"),
        ([3], {}, "list of objects"),
        (None, {}, "list of objects"),
        (PAST, {"context_management": {"edits": []}}, "context_management: .*list"),
        (PAST, {"context_management": [{"type": "truncate"}]}, "context_management.0.type"),
        (PAST, {"context_management": [{"type": "compaction", "compact_threshold": 0}]}, "than 0"),
        (PAST, {"previous_response_id": 7}, "previous_response_id"),
    ],
)
def test_refusals(reading, items, fields, cause):
    with pytest.raises(BadField, match=cause):
        reading(items, **fields)
