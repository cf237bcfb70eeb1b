"""The page, its preview, and the files in deploy/, on the real server and a real Prometheus."""

import json
import math
import random
import re
import shutil
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import pytest
import yaml
from playwright.sync_api import expect

from conversations import assistant, call, prose, user
from farspan_bench.server import free_port

pytestmark = pytest.mark.tiny_model

DEPLOY = Path(__file__).parents[2] / "deploy"
CHAT, PREVIEW = "/v1/chat/completions", "/v1/compaction/preview"
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": {"type": "object"}}}]
HELLO = {"messages": [user("Hello.")]}


def overflowing(seed):
    """Its compacted prompt is short, so it is quick and no checkpoint is prepared after it."""
    essay = assistant(prose(random.Random(seed), 260))
    messages = [user(f"Never touch {seed}."), essay, user("Go on.")]
    return {"messages": messages, "max_tokens": 2, "farspan": {"keep": 0, "recall": 0}}


def until(check):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, httpx.HTTPStatusError):
            if check():
                return
        time.sleep(0.1)
    pytest.fail("Prometheus has not scraped the server")


@pytest.fixture(scope="module")
def prometheus(server, program, tmp_path_factory):
    """With the shipped files, of which only the address, the key's path and the pace change."""
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    config = yaml.safe_load((file := folder / "prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "500ms")
    (job,) = config["scrape_configs"]
    job["static_configs"][0]["targets"] = [server.url.removeprefix("http://")]
    job["authorization"]["credentials_file"] = str(folder / "key")
    (folder / "key").write_text(server.key)
    file.write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = f"--config.file={file}", f"--storage.tsdb.path={folder}/data"
    with (
        subprocess.Popen([program("prometheus"), *flags, f"--web.listen-address={address}"]) as up,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False) as client,
    ):
        try:
            yield (
                lambda path, **given: (
                    client.get(path, params=given).raise_for_status().json()["data"]
                )
            )
        finally:
            up.terminate()


@pytest.fixture(scope="module")
def query(prometheus, http):
    """Once Prometheus has seen a compaction. A rate needs a series' first event behind it."""

    def query(text):
        text = text.replace("$__rate_interval", "5m").replace("$instance", ".+")
        return [float(series["value"][1]) for series in prometheus("/query", query=text)["result"]]

    for request in HELLO, *[overflowing("scraped")] * 3:
        http.post(CHAT, json=request | {"max_tokens": 2, "min_tokens": 2}).raise_for_status()
        until(partial(query, f"timestamp(up) > {time.time()} and up == 1"))
    return query


def test_every_query_of_the_grafana_dashboard_gives_a_number(query):
    dashboard = json.loads((DEPLOY / "grafana/dashboards/farspan.json").read_text())
    (variable,) = dashboard["templating"]["list"]
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    assert query(f'count by ({label}) ({selector}) and on ({label}) up{{{label}!=""}}') == [1]
    texts = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert texts and [text for text in texts if not any(map(math.isfinite, query(text)))] == []
    (shares,) = (text for text in texts if "farspan_kv_cache_blocks" in text)
    assert len(query(shares)) == 4 and sum(query(shares)) == pytest.approx(1)


def test_the_rules_run_on_series_that_the_server_has(prometheus, query):
    (group,) = prometheus("/rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert "firing" not in {rule["state"] for rule in group["rules"]}
    selectors = {s for rule in group["rules"] for s in re.findall(r"[\w:]+\{.*?\}", rule["query"])}
    # A status has a series from its first reply on, and this server should give no 5xx.
    assert selectors and [s for s in selectors if not query(s.replace("5xx", "2xx"))] == []


def test_a_preview_is_the_servers_compaction_and_leaves_no_trace(server, http):
    def counts():
        names = "farspan_compactions", "farspan_compacted_requests", "vllm:prompt_tokens"
        text = http.get("/metrics").text
        return [float(re.search(rf"^{name}_total\S* (\S+)", text, re.M)[1]) for name in names]

    request = overflowing("previewed.cfg") | {"tools": TOOLS}
    before, reply = counts(), http.post(PREVIEW, json=request).raise_for_status()
    assert counts() == before and "x-farspan-compacted" not in reply.headers
    files = [server.log, *(file for file in server.home.iterdir() if file.is_file())]
    assert not any(b"previewed.cfg" in file.read_bytes() for file in files)

    answer, report = http.post(CHAT, json=request), reply.json()["report"]
    assert answer.json()["usage"]["prompt_tokens"] == report["tokens_after"]
    assert f"tokens-before={report['tokens_before']}," in answer.headers["x-farspan-compacted"]
    assert counts()[0] == before[0] + 1  # it found no checkpoint
    roomy = http.post(PREVIEW, json=request, params={"window": "32K"}).json()
    assert (roomy["report"]["window"], roomy["report"]["compacted"]) == (32768, False)


@pytest.mark.parametrize(
    ("body", "window", "complaint"),
    [
        ([user("Hello.")], "4K", "a JSON object with a list of 'messages'"),
        ({"messages": [user("Hello."), {"content": "?"}]}, "4K", "messages[1] must be an object"),
        ({"messages": [{"role": "user", "name": 7}]}, "4K", "messages[0] is not a message"),
        ({"messages": [user("Go."), assistant([{"type": "tool_use"}])]}, "4K", "[1] is not"),
        ({"messages": [assistant() | {"tool_calls": [call(call_id=7)]}]}, "4K", "tool call, id: "),
        (HELLO | {"system": "Be brief."}, "4K", "no 'system' field"),
        (HELLO | {"max_tokens": "many"}, "4K", "max_tokens: "),
        (HELLO | {"farspan": {"pin": ["Goodbye"]}}, "4K", "pin[0]"),
        (HELLO | {"farspan": {"compaction": "off"}}, "4K", "is 'off'"),
        (HELLO | {"truncate_prompt_tokens": 9}, "4K", "truncate_prompt_tokens"),
        (HELLO, "lots", "window is 'lots'"),
        (HELLO, "0", "window is '0'"),
        (HELLO, "1", "prompt is too long"),
    ],
)
def test_a_bad_preview_is_told_its_fault(http, body, window, complaint):
    reply = http.post(PREVIEW, json=body, params={"window": window})
    assert reply.status_code == 400 and complaint in reply.json()["error"]["message"]


def test_the_page_shows_a_retained_prefix_and_a_preview_and_leads_to_the_planner(
    server, http, visit
):
    retained = {"ttl": "30m", "prewarm": True}
    request = {"input": prose(random.Random("shown"), 10), "prompt_cache_options": retained}
    http.post("/v1/responses", json=request).raise_for_status()
    page = visit(server.url, "/dashboard")
    expect(page.locator("#error")).to_contain_text("needs an API key")
    page.fill("#key", server.key)
    page.keyboard.press("Enter")
    expect(page.locator("#served")).to_have_text(server.model)
    expect(page.locator(".figure")).to_have_text([re.compile(r"^\d")] * 5)
    share = http.get("/v1/retained_prefixes").json()["pool_share"]
    shown = page.get_by_role("row", name="retained").locator("td")
    assert 0 < float(shown.inner_text().rstrip("%")) >= 100 * share - 0.06
    http.delete("/v1/retained_prefixes")

    page.fill("#text", json.dumps(overflowing("pasted")))
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#verdict")).to_contain_text(f"in a window of {server.window:,}")
    page.get_by_role("link", name="planner").click()
    page.fill("#key", server.key)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Dashboard").click()
    expect(page).to_have_title("farspan")
