"""One real server, on the CPU default model, for all the tests in this folder."""

from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest

from farspan_bench.server import serving

KEYS = "key-of-the-first-tenant", "key-of-the-second-tenant"
WINDOW = 2048


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    flags = "--max-model-len", str(WINDOW), "--max-num-batched-tokens", "512", "--api-key", *KEYS
    with serving(*flags, environment={"FARSPAN_DEVICE": "cpu", "FARSPAN_HOME": str(home)}) as up:
        yield SimpleNamespace(
            **vars(up),
            model="ibm-granite/granite-4.0-350m",
            key=KEYS[0],
            other_key=KEYS[1],
            window=WINDOW,
            home=home,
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
def http(server):
    headers = {"authorization": f"Bearer {server.key}"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=120) as client:
        yield client
