import random

import pytest

from farspan_bench.inputs import prose
from farspan_bench.needle import tasks
from farspan_bench.needle.languages import LANGUAGES

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KOREAN = "강을 따라 걸으면 작은 마을이 나옵니다. 사람들은 아침마다 장터에 모입니다.\r\n" * 40


def words(text):
    return len(text.split())


def build(kind, depth=0.5, seed=0, language="en", text=None):
    haystack = prose.Prose(text or prose.english(), words)
    return tasks.build(kind, LANGUAGES[language], haystack, 3000, depth, random.Random(seed))


@pytest.mark.parametrize("kind", tasks.KINDS)
@pytest.mark.parametrize("depth", [0, 0.3, 1])
def test_a_task_has_its_length_and_its_needle_at_the_depth(kind, depth):
    task = build(kind, depth)
    (message,) = task.message()
    before, after = message["content"].split(task.expected)
    assert 2980 <= words(message["content"]) <= 3000
    assert words(before) / 3000 == pytest.approx(depth, abs=0.03)
    assert all(decoy in before + after for decoy in task.decoys)
    assert task == build(kind, depth) != build(kind, depth, seed=1)


def test_a_conversation_has_the_same_words_in_small_turns():
    task = build("multi-hop")
    said = [message["content"] for message in task.conversation(10) if message["role"] == "user"]
    assert " ".join(said).split() == task.message()[0]["content"].split()
    assert said[-1] == task.question and max(map(words, said)) < 600


def test_text_with_no_sentences_is_still_cut():
    task = build("single", text="x" * 5000 + " word" * 5000)
    assert max(map(len, task.sentences)) <= 400 and len(task.sentences) > 30


@pytest.mark.parametrize(
    ("answer", "correct"),
    [
        ("It is **123456**.", True),
        ("123,456", True),
        ("123456입니다", True),
        ("<think>Not 654321.</think> 123456", True),
        ("<think>It may be 123456", False),
        ("123456,654321", False),
        ("123456 or 654321", False),
        ("1234567", False),
        ("", False),
    ],
)
def test_an_answer_needs_the_number_and_no_decoy(answer, correct):
    assert tasks.Task([], "", "123456", ["654321"], LANGUAGES["en"]).is_correct(answer) is correct


def test_a_good_reader_finds_all_until_the_server_refuses(bench, scripted):
    ran = bench("needle", "--url", scripted.url, "--quick", "--lengths", "500", "2000", "4000")
    within = [trial for trial in ran["results"] if trial["length"] <= 2000]
    assert len(within) == 18 and all(trial["correct"] for trial in within)
    assert all(0.6 < t["reply"]["prompt_tokens"] / t["length"] < 1 for t in within)
    assert ran["failed"] == 9 and len(scripted.requests[-1]["messages"]) > 20
    assert ran["page"].count("data:image/png") == 4 and "estimated" in ran["page"]


def test_a_model_that_skips_the_middle_is_seen_to(bench, scripted):
    read = scripted.model
    scripted.model = lambda text: read(text[: len(text) // 8] + text[-len(text) // 8 :])
    ran = bench("needle", "--url", scripted.url, "--tasks", "single", "--lengths", "2000")
    assert {trial["depth"] for trial in ran["results"] if not trial["correct"]} == {25, 50, 75}


def test_korean_prose_gets_korean_needles(bench, scripted, tmp_path):
    (text := tmp_path / "글.txt").write_text(KOREAN, "utf-16")
    flags = "--quick", "--text", text, "--tasks", "multi-key", "--lengths", "1000"
    ran = bench("needle", "--url", scripted.url, *flags)
    assert ran["setup"]["language"] == "ko" and "repeats" in ran["page"]
    assert [trial["correct"] for trial in ran["results"]] == [True] * 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--language", "ko"], "--text FILE"),
        (["--text", "absent.txt"], "cannot read absent.txt"),
        (["--text", "/dev/null"], "holds no text"),
        (["--lengths", "90"], "raise --lengths"),
        (["--tokenizer", MODEL], "where the server counts"),
    ],
)
def test_bad_input_names_its_cause(bench, scripted, capsys, flags, cause):
    bench("needle", "--url", scripted.url, *flags, status=1)
    assert cause in capsys.readouterr().err.splitlines()[-1]
