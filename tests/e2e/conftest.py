"""The server that the tests in this folder share, on the CPU default model.

Tests marked `tiny_model` share another, which has the same tokenizer and random weights.
"""

import random
from pathlib import Path
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest

from conversations import prose
from servers import PACED, on_cpu
from tiny_model import tiny_model

KEYS = "key-of-the-first-tenant", "key-of-the-second-tenant"
WINDOW = 2048
MODEL = "ibm-granite/granite-4.0-350m"
ALIAS = "gpt-farspan"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("tiny_model"):
        metafunc.parametrize("server", ["tiny"], indirect=True, scope="session")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Each shared server starts once, and after the tests that start servers of their own."""

    def turn(item):
        shares = item.path.is_relative_to(Path(__file__).parent) and "server" in item.fixturenames
        return shares, shares and not item.get_closest_marker("tiny_model")

    items.sort(key=turn)


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (keys := tmp_path_factory.mktemp("keys") / "keys.toml").touch()
    flags = "--max-model-len", str(WINDOW), "--max-num-batched-tokens", "512", "--api-key", *KEYS
    flags += "--served-model-name", MODEL, ALIAS, "--keys", str(keys)
    if hasattr(request, "param"):
        flags = tiny_model(MODEL, WINDOW), *flags, *PACED, "--tool-call-parser", "granite4"
    with on_cpu(home, *flags) as up:
        yield SimpleNamespace(
            **vars(up),
            pid=up.pid,
            model=MODEL,
            alias=ALIAS,
            key=KEYS[0],
            other_key=KEYS[1],
            window=WINDOW,
            home=home,
            keys=keys,
        )


@pytest.fixture(scope="session")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.key, max_retries=0) as client:
        yield client


@pytest.fixture(scope="session")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key=server.key, max_retries=0) as client:
        yield client


@pytest.fixture(scope="session")
def strict(server):
    """Both SDKs, set to check each reply and each event against their types."""
    options = {"api_key": server.key, "max_retries": 0, "_strict_response_validation": True}
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", **options) as client,
        anthropic.Anthropic(base_url=server.url, **options) as claude,
    ):
        yield SimpleNamespace(openai=client, anthropic=claude)


@pytest.fixture(scope="session")
def talk():
    """Some 550 tokens, with a rule at the start. One conversation, so that it stays cached."""
    rng = random.Random(2)
    messages = [{"role": "user", "content": "Always remember that the door code is 7413."}]
    for _ in range(5):
        messages.append({"role": "assistant", "content": prose(rng, 10)})
        messages.append({"role": "user", "content": "Go on."})
    return [*messages[:-1], {"role": "user", "content": "What is the door code?"}]


@pytest.fixture(scope="session")
def http(server):
    headers = {"authorization": f"Bearer {server.key}"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=120) as client:
        yield client
