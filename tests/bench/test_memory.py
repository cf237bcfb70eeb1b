import json
import re

import pytest

from conversations import SYSTEM, assistant, user
from farspan_bench.memory.session import seeded

MODEL = "ibm-granite/granite-4.0-350m"
TALK = SYSTEM, user("Use port 7311."), assistant("Yes.")
QUIZ = [{"kind": "fact", "question": "<i>Which port</i>?", "answer": "Port 7311."}]


def compact(value):
    """The scripted server splits its answer at spaces."""
    return json.dumps(value, separators=(",", ":"))


def scripted_model(text):
    """The reader gives every number that its prompt holds, and the grader looks for one."""
    if text.startswith("Grade an answer"):
        reference, answer = re.search(r"Reference: (.*)\nAnswer: (.*)", text).groups()
        wanted = re.search(r"\d{4}", reference)
        return compact({"grade": "right" if wanted and wanted[0] in answer else "unknown"})
    if "about to be removed" in text:
        said = re.findall(r"\[user\]\n(.{20,100})\n", text)
        return compact({"goal": said[-3:]})
    if asked := re.search(r"Write (\d+) questions", text):
        found = re.findall(r"Locker (\d+) holds (\d+)", text)[: int(asked[1])]
        quiz = [{"kind": "fact", "question": f"Locker {a}?", "answer": b} for a, b in found]
        return compact({"quiz": quiz})
    return ",".join(re.findall(r"\b\d{4}\b", text.partition("[question]")[0])) or "None."


@pytest.fixture
def server(start):
    server = start(4096)
    server.model = scripted_model
    return server


@pytest.fixture
def memory(bench, server):
    return lambda *flags, **options: bench(
        "memory", "--url", server.url, "--tokenizer", MODEL, "--quick", *flags, **options
    )


@pytest.fixture
def saved(tmp_path):
    def saved(messages=TALK, **keys):
        (file := tmp_path / "talk.json").write_text(json.dumps({"messages": messages, **keys}))
        return "--transcripts", file

    return saved


def sent(server, words):
    return [body for body in server.requests if words in body["messages"][0]["content"]]


def test_a_reader_of_its_prompt_does_better_with_the_journal_than_the_window(memory, server):
    ran = memory()
    right = {name: figure["value"] for name, figure in ran["figures"].items()}
    assert right["journal, right"] > right["window, right"] > 0
    assert (len(ran["results"]), ran["failed"]) == (30, 0)
    journal, summaries, window = ran["prompts"]
    assert journal["compactions"] > 2 and not journal["summaries"]
    assert len(sent(server, "about to be removed")) == len(summaries["summaries"])
    assert summaries["summaries_used"] > 0 and "Goal:" in summaries["text"]
    assert "Goal:" not in journal["text"] and 1024 < window["tokens"] < 2048
    form = sent(server, "about to be removed")[0]["response_format"]
    assert "decisions" in form["json_schema"]["schema"]["required"]
    for body in server.requests:
        assert [message["role"] for message in body["messages"]] == ["user"]
        assert body["farspan"] == {"compaction": "off"} and "tools" not in body
    assert "model-labelled" in ran["page"]


def test_a_summary_that_is_cut_short_is_not_used(memory, server):
    class CutShort(server.RequestHandlerClass):
        def _event(self, event):
            super()._event(json.loads(json.dumps(event).replace('"stop"', '"length"')))

    server.RequestHandlerClass = CutShort
    _, summaries, _ = memory()["prompts"]
    assert summaries["summaries"] and summaries["summaries_used"] == 0
    assert "Goal:" not in summaries["text"]


def test_each_seeded_number_is_in_the_session_and_not_in_its_question():
    session = seeded(3, 8000, 3)
    assert session == seeded(3, 8000, 3) != seeded(4, 8000, 3)
    assert len({item.question for item in session.quiz}) == 30
    assert {item.kind for item in session.quiz} == {"fact", "done", "decision", "next", "trap"}
    for item in session.quiz:
        for number in re.findall(r"\d+", item.answer):
            assert number in json.dumps(session.messages) and number not in item.question


def test_questions_are_written_from_parts_that_cover_a_long_transcript(memory, server, saved):
    messages = [SYSTEM]
    for n in range(60):
        messages += user(f"Locker {n} holds {5000 + n}. " + "More words. " * 50), assistant("Yes.")
    ran = memory(*saved(messages), "--questions", 8, "--window", 2048)
    asked = sorted({int(answer["reference"]) for answer in ran["results"]})
    assert (len(asked), ran["failed"]) == (8, 0) and asked[0] < 5010 and asked[-1] > 5050
    parts = "".join(body["messages"][0]["content"] for body in sent(server, "Mix these kinds"))
    assert len(re.findall(r"Locker \d+ holds", parts)) == 60


def test_another_grader_sees_only_the_question_and_the_answers(
    memory, server, start, saved, monkeypatch
):
    monkeypatch.setenv("FARSPAN_GRADER_API_KEY", "other")
    grader = start()
    grader.model = lambda text: compact({"grade": "wrong"})
    grader.fault = lambda body, size: "refuse" * ("farspan" in body)
    ran = memory(*saved(quiz=QUIZ), "--grader-url", grader.url, "--grader-model", "big")
    assert [answer["grade"] for answer in ran["results"]] == ["wrong"] * 3
    first, *others = sent(grader, "Reference: Port 7311.")
    assert others == [first, first] and first["model"] == "big" and "Use port" not in str(first)
    assert (grader.keys, server.keys) == ({"Bearer other"}, {None})
    assert "&lt;i&gt;Which port" in ran["page"] and "<i>" not in ran["page"]
    assert "talk was never compacted" in ran["page"]


def test_another_grader_never_gets_the_servers_key(memory, server, start, saved, monkeypatch):
    monkeypatch.setenv("FARSPAN_API_KEY", "ours")
    grader = start()
    memory(*saved(quiz=QUIZ), "--grader-url", grader.url)
    assert (grader.keys, server.keys) == ({None}, {"Bearer ours"})


def test_failed_requests_are_recorded(memory, server, saved):
    faults = iter([None, None, "refuse", None, "cut", None, None])
    server.fault = lambda body, size: next(faults)
    ran = memory(*saved(quiz=QUIZ))
    assert [answer["grade"] for answer in ran["results"]] == ["failed", "failed", "right"]
    assert ran["failed"] == 2 and "grading: the stream ended" in ran["page"]


def test_a_prompt_that_the_server_compacts_again_is_not_graded(memory, server, saved):
    class Compacting(server.RequestHandlerClass):
        def end_headers(self):
            self.send_header("x-farspan-compacted", "compactions=1")
            super().end_headers()

    server.RequestHandlerClass = Compacting
    ran = memory(*saved(quiz=QUIZ))
    assert ran["failed"] == 3 and "compacted the prompt again" in ran["page"]


def test_a_transcript_that_cannot_fit_fails_its_questions(memory, saved):
    ran = memory(*saved([SYSTEM, user("word " * 5000)], quiz=QUIZ))
    assert ran["failed"] == 3 and "prompt is too long" in ran["results"][0]["error"]


@pytest.mark.parametrize(
    ("keys", "flags", "cause"),
    [
        ({"quiz": [{"kind": "fact", "question": "Why?"}]}, (), "missing required field `answer`"),
        ({"quiz": "none"}, (), "talk.json, quiz must be a list"),
        ({}, ("--window", "8K"), "--window is 8,192, but the server's is only 4,096"),
        ({}, ("--grader-url", "nowhere"), "'nowhere' is not a server's URL"),
        ({}, (), "the model wrote no questions"),
    ],
)
def test_bad_input_names_its_cause(memory, saved, capsys, keys, flags, cause):
    memory(*saved(**keys), *flags, status=1)
    assert cause in capsys.readouterr().err.splitlines()[-1]
