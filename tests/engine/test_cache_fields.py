import pytest

from farspan.api.retention import read
from farspan.engine.frontend.retention.breakpoints import Breakpoint, locate
from farspan.errors import RequestError

HOUR = 3600
EPHEMERAL = {"cache_control": {"type": "ephemeral"}}
EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("body", "points"),
    [
        ({"messages": user({"text": "a"}), "prompt_cache_key": "k"}, []),
        (EPHEMERAL, [(300, None)]),
        ({"system": [{"text": "a", "cache_control": {"ttl": "1h"}}]}, [(HOUR, "a")]),
        ({"tools": [{"name": "f", **EPHEMERAL}]}, [(300, None)]),
        ({"tools": [{"input_schema": {"properties": {"cache_control": 1}}}]}, []),
        ({"messages": user({"content": [{"text": "out"}], **EPHEMERAL})}, [(300, "out")]),
        (
            {"messages": user(*({"text": x, **EPHEMERAL} for x in "abcde"))},
            [(300, x) for x in "bcde"],
        ),
        ({"prompt_cache_retention": "24h"}, [(24 * HOUR, None)]),
        ({"prompt_cache_retention": "in_memory"}, [(600, None)]),
        ({"prompt_cache_options": {}}, [(1800, None)]),
        ({"prompt_cache_options": {"mode": "explicit"}}, []),
        ({"input": user({"text": "a", **EXPLICIT})}, [(1800, "a"), (1800, None)]),
        (
            {
                "input": user({"text": "a", **EXPLICIT}),
                "prompt_cache_options": {"mode": "explicit", "ttl": "12h"},
            },
            [(12 * HOUR, "a")],
        ),
        ({"messages": [None, {"content": 3}], "tools": "x"}, []),
    ],
)
def test_each_protocols_fields_become_breakpoints(body, points):
    options = read("/v1/responses", body)
    assert list(options.breakpoints if options else ()) == [Breakpoint(*point) for point in points]
    assert read("/v1/messages/count_tokens", body) is None


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"cache_control": {"ttl": "2h"}}, "cache_control.ttl is '2h': use '5m' or '1h'"),
        ({"cache_control": {"type": ["x"]}}, "use 'ephemeral'"),
        ({"messages": user({"cache_control": "yes"})}, "must be an object, not 'yes'"),
        ({"prompt_cache_retention": 24}, "prompt_cache_retention is 24"),
        ({"prompt_cache_options": {"prewarm": "no"}}, "true or false"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused(body, complaint):
    with pytest.raises(RequestError, match=complaint):
        read("/v1/messages", body)


@pytest.mark.parametrize("kind", ["token", "multimodal"])
def test_a_breakpoint_is_never_placed_too_early(kind):
    prompt = {
        "prompt": "[ rules ] [ text rules ] [ why ]",
        "prompt_token_ids": [0] * 10,
        "type": kind,
    }
    points = tuple(
        Breakpoint(1, text) for text in ("[ rules", " text\n", "rules", "compacted away", None)
    )
    located = locate(points, prompt, lambda text: len(text.split()))
    assert [tokens for tokens, _ in located] == [2, 5, 6, 10, 10]
