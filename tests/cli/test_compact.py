import importlib
import json
import subprocess
import sys

import pytest

from conversations import conversation, user
from farspan.cli.main import main

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [*conversation(2, "chat", 30, media=False)[0][:-1], user("Request 3? 끝?")]


@pytest.fixture
def compact(tmp_path, capsys):
    def compact(data, *flags):
        (tmp_path / "in.json").write_bytes(data)
        status = main(["compact", str(tmp_path / "in.json"), "--model", MODEL, *flags])
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return compact


def test_a_request_and_a_list_saved_on_windows_give_the_same_result(compact):
    flags = "--window", "2048", "--json"
    clean = json.loads(compact(json.dumps({"messages": MESSAGES, "n": "?"}).encode(), *flags))
    assert clean["report"]["tokens_after"] < 2048 < clean["report"]["tokens_before"]
    assert clean["messages"][-1] == MESSAGES[-1]
    saved = json.dumps(MESSAGES, ensure_ascii=False, indent=2).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert json.loads(compact(saved.encode(encoding), *flags)) == clean


@pytest.mark.parametrize("model", [MODEL, "HuggingFaceTB/SmolVLM-256M-Instruct"])
def test_the_command_imports_no_torch_and_counts_as_it_does_with_it(compact, tmp_path, model):
    importlib.import_module("torch")
    flags = "--model", model, "--threshold", "2048", "--json"
    expected = compact(json.dumps(MESSAGES).encode(), *flags)
    command = sys.executable, "-X", "importtime", "-m", "farspan", "compact", tmp_path / "in.json"
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=True)
    assert done.stdout == expected
    lines = done.stderr.splitlines()
    assert [line for line in lines if " torch." in line or "import time:" not in line] == []


def test_the_table_has_a_row_for_each_stage(compact):
    rows = compact(json.dumps(MESSAGES).encode(), "--window", "2048").splitlines()
    assert [row.split()[0] for row in rows[2:]] == [
        "clear",
        "compress",
        "fold",
        "recall",
        "Messages:",
        "Left",
    ]


def test_the_window_is_the_models_by_default(compact):
    assert "fit a window of 8,192" in compact(json.dumps(MESSAGES[:2]).encode())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"input": []}', "must hold a list of messages"),
        (b'[{"content": "a"}]', "messages[0] must be an object with a string 'role'"),
        (b'[{"role": "user", "content": "\\ud83d"}]', "lone surrogate"),
        (b'{"messages": [{"role": "user"}], "tools": [3]}', "each of tools needs"),
        (json.dumps([{"role": "user", "content": "a " * 9000}]).encode(), "prompt is too long"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_one_line(compact, data, cause):
    (line,) = compact(data).splitlines()
    assert cause in line
