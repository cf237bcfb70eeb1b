import random
import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversations import ToyCounter, prose
from farspan.compaction.recall.search import Index, fused, passages, ranked
from farspan.compaction.stages.lines import compress

TEXTS = [
    "The parser calls readConfigFile before it opens the socket.",
    "배포는 매주 목요일 오후에 서울 리전에서 진행합니다.",
    "점심 메뉴는 김치찌개로 정했습니다.",
    "She was running the migrations when the disk filled.",
    "...",
]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("Who reads the config?", [0]),
        ("배포를 언제 하나요?", [1]),
        (unicodedata.normalize("NFD", "김치찌개가 메뉴였나?"), [2]),
        ("Which migration was run?", [3]),
        ("What is it that they have?", []),
    ],
)
def test_a_query_finds_other_forms_of_its_words(query, found):
    assert ranked(Index(TEXTS).scores(query)) == found


def test_an_index_of_nothing_finds_nothing():
    assert ranked(Index([]).scores("anything")) == []


@given(st.text("ab .\n가!", max_size=400), st.integers(8, 60))
def test_passages_cover_the_text_within_their_size(text, size):
    spans = list(passages(text, size))
    assert all(0 < end - start <= size for start, end in spans)
    assert all(a[0] < b[0] <= a[1] for a, b in pairwise(spans))
    assert not text[spans[-1][1] if spans else 0 :].strip()


def test_passages_are_whole_sentences_and_overlap():
    text = prose(random.Random(0), 100)
    spans = list(passages(text))
    assert all(text[a].isupper() and text[a:b].rstrip().endswith(".") for a, b in spans)
    assert all(later[0] < earlier[1] for earlier, later in pairwise(spans))


def test_fusion_prefers_what_both_rankings_hold():
    assert fused([1, 2, 3], [4, 2, 5])[0] == 2


def log(rng, lines):
    def name():
        return "".join(rng.choices("ghijklmnop", k=7))

    return [
        f"2026-03-01 10:{n % 60:02}:07 INFO replica {name()} of topic {name()} has state healthy"
        for n in range(lines)
    ]


def test_a_log_keeps_a_sample_its_rare_lines_and_a_whole_trace():
    lines = log(random.Random(0), 3000)
    lines[1200] = lines[1200].replace("healthy", "diverged")
    lines[1700] = "2026-03-01 10:20:07 INFO the clock jumped backwards"
    frame = '  File "/srv/app/walk.py", line 12, in walk\n    return walk(node.parent)'
    trace = f"Traceback (most recent call last):\n{frame}\n{frame}\nKeyError: 'parent'"
    lines[2100] = trace
    short = compress("\n".join(lines), 600, ToyCounter().text)
    assert "[2,997 lines like this]" in short
    assert all(kept in short for kept in (lines[1200], lines[1700], trace))
    assert short.count("healthy") < 8
