"""`farspan plan --web`, through HTTP and in headless Chromium."""

import json
import subprocess
import sys
from dataclasses import asdict

import httpx
import huggingface_hub
import pytest
from playwright.sync_api import expect

from farspan.planning import Options, PlanError, gpu_table, plan
from farspan.planning.models.sources import Checkpoint
from farspan.planning.served import Served
from farspan.web.plan_service import PlanService, Question

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def url():
    command = [
        sys.executable,
        "-m",
        "farspan",
        "plan",
        MODEL,
        "--web",
        "--port",
        "0",
        "--gpu",
        "l4",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "The planner is at" in line)
            yield line.split()[-1].removesuffix("/plan")
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def page(visit, url):
    page = visit(url)
    expect(page.locator("#verdict")).to_contain_text("L4 24GB")
    return page


def enter(page, **values):
    page.evaluate("document.querySelectorAll('details').forEach((box) => box.open = true)")
    for name, value in values.items():
        page.fill(f"[name={name}]", value)
    page.keyboard.press("Enter")


def test_the_routes_give_the_python_apis_plan(http, llama):
    asked = {"context": "1M", "gpu": "H100 80GB", "requests": 9, "data_tokens": "9k"}
    expected = json.loads(json.dumps(asdict(plan(llama, Options(**asked)))))
    assert http.post("/v1/plan", json=asked | {"config": llama}).json() == expected
    assert http.get("/v1/plan", params={"context": "4k", "tp": 3}).json()["hardware"]["gpus"] == 3
    assert "kv_bytes_per_request" in http.get("/openapi.json").text


def test_an_endless_gap_or_word_is_counted(http):
    texts = {"gap": " " * 2**21, "word": "a" * 2**21, "gap/64": " " * 2**15, "word/64": "a" * 2**15}
    files = http.post("/v1/plan", json={"files": texts}).json()["contents"]["files"]
    counts = {file["name"]: file["tokens"] for file in files}
    assert (counts["gap"], counts["word"]) == (64 * counts["gap/64"], 64 * counts["word/64"])


def test_a_caller_cannot_name_a_local_file(http, folder):
    for body in (
        {"model": str(folder)},
        {"model": "../config.json"},
        {"config": str(folder / "config.json")},
        {"files": [str(folder)]},
        {"gpu_file": str(folder)},
    ):
        assert http.post("/v1/plan", json=body).status_code == 400
    assert http.get("/assets/..%2fpages.py").status_code == 404
    assert http.get("/plan", headers={"host": "rebound.example"}).status_code == 400


@pytest.mark.parametrize(
    "body", [b"[]", b"{", b'{"tp": 0}', b'{"model": "\\ud800"}', b"[" * 99_999]
)
def test_a_bad_body_gets_one_line(http, body):
    reply = http.post("/v1/plan", content=body)
    assert reply.status_code == 400 and "\n" not in reply.json()["error"]["message"]


def test_a_running_server_asks_the_hub_as_a_stranger(llama, folder, monkeypatch):
    calls, sizes = [], iter([100, 2**30])

    def download(name, file, **how):
        calls.append(how)
        return folder / file

    def measure(url, **how):
        return type("Metadata", (), {"size": next(sizes)})

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", measure)
    own = Checkpoint("own", llama)
    service = PlanService(gpu_table(), own, lambda: len, served=Served(own, {}, None, 1, 1.0))
    assert service.answer(Question(model="some/model")).fits
    with pytest.raises(PlanError, match="too large"):
        service.answer(Question(model="some/giant"))
    with pytest.raises(PlanError, match="tokenizer is not at hand"):
        service.answer(Question(model="some/model", files={"a": "text"}))
    assert [(call["token"], bool(call["cache_dir"])) for call in calls] == [(False, True)]


def test_the_form_has_every_option(page):
    names = page.eval_on_selector_all("form [name]", "fields => fields.map((field) => field.name)")
    assert set(names) == {"model", *Options.model_fields} - {"calibration"}  # a file


def test_a_plan_that_does_not_fit_is_mended_by_a_click_and_survives_a_reload(page):
    enter(page, layers="80", kv_heads="8", head_size="128", context="1,000,000")
    expect(page.locator("#verdict")).to_contain_text("needs 305 GiB")
    assert page.locator("svg polyline").count() == 7
    page.get_by_role("button", name="24 × L4 24GB").click()
    expect(page.locator("#command")).to_contain_text("--tensor-parallel-size 8")
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("Fits: 1 request of 1,000,000 tokens")
    enter(page, context="lots")
    expect(page.locator("#error")).to_contain_text("context is 'lots'")
    expect(page.locator("#verdict")).to_have_count(0)


def test_uploads_are_planned_and_their_names_stay_text(page, llama):
    name = "<img src=x onerror=alert(1)>"
    text = {"name": name, "mimeType": "text/plain", "buffer": "one two\r\n".encode("utf-16")}
    page.set_input_files("#files", [text])
    expect(page.get_by_role("row", name=name)).to_contain_text(f"{name}3")
    expect(page.get_by_text("Advice for 3 tokens of data")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    page.set_input_files("#config", [text | {"buffer": json.dumps(llama).encode("utf-8-sig")}])
    expect(page.locator("#verdict")).to_contain_text(f"{name}: 32 GQA layers")
    assert page.locator("img").count() == 0


def test_the_page_asks_for_a_key_and_then_sends_it(page):
    def guard(route):
        if route.request.headers.get("authorization") == "Bearer secret":
            return route.continue_()
        return route.fulfill(status=401)

    page.route("**/v1/plan**", guard)
    page.reload()
    expect(page.locator("#error")).to_contain_text("needs an API key")
    page.fill("#key", "secret")
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text("Fits")
    assert "secret" not in page.url
