import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farspan.api.body import MAX_DEPTH, parse
from farspan.errors import RequestError, RequestTooLarge

TEXT = st.text('[]{},"\\a가', max_size=30)
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def depth(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, database=None)
@given(VALUES)
def test_nesting_is_measured_exactly_whatever_the_strings_hold(value):
    while depth(value) < MAX_DEPTH:
        value = [value]
    assert parse(json.dumps(value).encode(), 1000) == value
    with pytest.raises(RequestError, match="nested 65 levels"):
        parse(json.dumps([value]).encode(), 1000)


def test_a_flood_of_values_is_refused_before_it_is_parsed():
    with pytest.raises(RequestTooLarge, match="JSON values > 500 maximum"):
        parse(b"[" + b"[]," * 300, 10)


def test_parts_count_as_items_and_token_ids_do_not():
    message = {"role": "user", "content": [{"type": "text", "text": "a"}] * 11}
    with pytest.raises(RequestTooLarge, match="has 11 messages"):
        parse(json.dumps({"messages": [message]}).encode(), 10)
    assert parse(json.dumps({"input": [1] * 11}).encode(), 10) == {"input": [1] * 11}


def test_a_byte_order_mark_and_a_surrogate_pair_are_fine():
    assert parse(b'\xef\xbb\xbf"\\ud83d\\ude00"', 1) == "😀"
    with pytest.raises(RequestError, match=r"\\ude00 is a lone surrogate"):
        parse(b'"\\ud83d\\ude00 \\\\ud800 \\ude00"', 1)
