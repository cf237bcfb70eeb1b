"""Runs the manual's examples. Only the address, the model and the length of answers are changed."""

import ast
import asyncio
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from manual import blocks, commands, takes_the_machine
from pdfs import pdf

SHELL = """
farspan() {
  case $1 in
    ask) set -- "$@" --url "$URL" --max-tokens 4 ;;
    usage) set -- "$@" --url "$URL" ;;
  esac
  command farspan "$@"
}
curl() { command curl --fail-with-body -H "authorization: Bearer $FARSPAN_API_KEY" "$@"; }
git() { echo '+RETRIES = 5'; }
kubectl() { echo 'ERROR db: connection refused'; }
"""
IMPORTS = """
from agents import *
from anthropic import Anthropic
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI, OpenAI
"""
OTHER_MODELS = r"\bMODEL\b|Qwen/[\w.-]+|Llama-[\w.-]+"


@pytest.fixture
def project(server, tmp_path, monkeypatch):
    """The files that the examples name."""
    chat = json.dumps({"messages": [{"role": "user", "content": "Say hi."}], "max_tokens": 4})
    files = {"src/net.py": "RETRIES = 3\n", "docs/net.md": "# Net\n", "log/a.log": "ERROR: down\n"}
    files |= {"session.json": chat, "FILE": chat}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for year in (2025, 2026):
        (tmp_path / f"contract-{year}.pdf").write_bytes(pdf(f"Rent is due in {year}."))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FARSPAN_API_KEY", server.key)
    monkeypatch.setenv("URL", server.url)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    # `test_benchmarks.py` plans from a calibration.
    "command",
    [c for c in commands() if not takes_the_machine(c) and "--calibration" not in c],
)
def test_a_command_runs(server, project, command):
    command = re.sub(r"(http://127.0.0.1|localhost):8000", server.url, command)
    command = re.sub(OTHER_MODELS, server.model, command).replace("/var/log/app/", "log/")
    script = ["bash", "-eo", "pipefail", "-c", SHELL + command]
    done = subprocess.run(script, input="What is this?\n", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() or Path(command.rpartition("> ")[2]).read_text()


@pytest.mark.parametrize("text", [pytest.param(t, id=page) for page, _, t in blocks("python")])
def test_python_runs(server, client, project, text):
    history = [{"role": "user", "content": "This is the API reference, v3. Say hi."}]
    names = {"KEY": server.key, "client": client, "history": history}
    names |= dict.fromkeys(["MODEL", "model"], server.model)
    source = IMPORTS * ("import " not in text) + text.replace("http://127.0.0.1:8000", server.url)
    code = compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(code, names)):
        asyncio.run(running)
