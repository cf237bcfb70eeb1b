"""The dashboard in headless Chromium, on a stand-in with the real series and the real preview."""

import json
import random
import socket
import threading
from functools import partial
from types import SimpleNamespace

import msgspec
import prometheus_client
import pytest
import uvicorn
from fastapi import FastAPI, Request, Response
from playwright.sync_api import expect

from conversations import ToyCounter, assistant, chatter, exchange, output, user
from farspan import metrics
from farspan.compaction.budget import Policy
from farspan.compaction.history import History
from farspan.compaction.preview import preview
from farspan.compaction.token_counts import TokenCounts
from farspan.web import pages

MARKUP = "<img src=x onerror=alert(1)><b>"
PASTE = """(field, text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  field.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def stand_in():
    app = FastAPI()
    app.include_router(pages.router)

    @app.get("/metrics")
    def scrape():
        return Response(prometheus_client.generate_latest(app.state.registry))

    @app.post("/v1/compaction/preview")
    async def compact(request: Request, window: int = 2048):
        app.state.asked = await request.json()
        history = History(app.state.asked["messages"])
        return Response(
            msgspec.json.encode(preview(history, Policy(window), TokenCounts(ToyCounter())))
        )

    with socket.create_server(("127.0.0.1", 0)) as listener:
        app.state.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield app.state
        server.should_exit = True
        thread.join()


@pytest.fixture
def start(stand_in, monkeypatch):
    """Starts the stand-in's series from nothing."""

    def start():
        registry = prometheus_client.CollectorRegistry()
        for kind in "Counter", "Gauge", "Histogram":
            made = partial(getattr(prometheus_client, kind), registry=registry)
            monkeypatch.setattr(metrics, kind, made)
        series, stand_in.registry = metrics.Metrics(), registry
        return series

    return start


@pytest.fixture
def live(stand_in, start, visit):
    series, page = start(), visit(stand_in.url, "/dashboard")
    expect(figure(page, "Compactions")).to_have_text("0")
    return SimpleNamespace(series=series, page=page)


@pytest.fixture
def page(live):
    return live.page


def card(page, title):
    return page.locator("#live .card").filter(has=page.get_by_role("heading", name=title))


def figure(page, title):
    return card(page, title).locator(".figure")


def cells(page, title, row):
    return card(page, title).get_by_role("row", name=row).locator("td")


def poll(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def submit(page, text):
    page.fill("#text", text)
    page.get_by_role("button", name="Preview").click()


def test_the_figures_follow_the_server_through_a_restart(live, start):
    page, series = live.page, live.series
    expect(figure(page, "Time to first token")).to_have_text("–")
    expect(figure(page, "hit rate")).to_have_text("–")
    for seconds, cached in (0.3, 900), (0.4, 900), (0.45, 200), (8, 0):
        series.first_token(seconds, 1000, cached)
    series.compacted({"clear": 1200, "fold": 34}, 0.25)
    series.compacted({}, 0)
    poll(page)
    # The second of three in the bucket from 250 to 500 ms, and 0.8 of the way from 5 to 10 s.
    expect(figure(page, "Time to first token")).to_have_text("417 ms")
    expect(cells(page, "Time to first token", "95th")).to_have_text(["9 s", "9 s"])
    expect(figure(page, "hit rate")).to_have_text("50%")
    expect(cells(page, "hit rate", "hit")).to_have_text(["2", "350 ms"])
    expect(cells(page, "Compactions", "prompts cut")).to_have_text(["2", "2"])
    expect(cells(page, "Compactions", "tokens cut")).to_have_text(["1,234", "1,234"])
    start().first_token(0.07, 10, 0)
    poll(page)
    expect(cells(page, "Time to first token", "requests")).to_have_text(["0", "1"])


def test_a_request_leaves_the_last_minute(live):
    page = live.page
    live.series.first_token(0.3, 1000, 0)
    poll(page)
    expect(cells(page, "Time to first token", "requests")).to_have_text(["1", "1"])
    page.evaluate("() => { const now = Date.now; Date.now = () => now() + 61_000; }")
    poll(page)
    expect(cells(page, "Time to first token", "requests")).to_have_text(["0", "1"])
    expect(card(page, "Time to first token")).to_contain_text("375 msmedian, since start")


def test_the_kv_shares_make_one_whole_and_name_their_overlap(live):
    live.series.kv_blocks({"active": 20, "retained": 30, "idle": 50, "free": 100}, retained=38)
    poll(live.page)
    expect(card(live.page, "KV cache").locator("td")).to_have_text(["10%", "15%", "25%", "50%"])
    expect(card(live.page, "KV cache")).to_contain_text("8 active blocks are retained too")


def test_the_queue_sums_the_engines(page, stand_in):
    expect(card(page, "Queue")).to_contain_text("--disable-log-stats")
    name = f'{MARKUP} "a}} b\\'
    for state, counts in {"waiting": (3, 4), "running": (1, 1)}.items():
        labels = ["engine", "model_name"]
        gauge = prometheus_client.Gauge(f"vllm:num_requests_{state}", "", labels, registry=None)
        for engine, count in enumerate(counts):
            gauge.labels(engine, name).set(count)
        stand_in.registry.register(gauge)
    expect(card(page, "Queue")).to_contain_text("7waiting, and 2 running")  # by its own timer
    expect(page.locator("#served")).to_have_text(name)


def test_old_figures_are_marked_while_the_server_is_away(page):
    page.route("**/metrics", lambda route: route.abort())
    poll(page)
    expect(page.locator("#error")).to_contain_text("does not answer")
    expect(page.locator("#live")).to_have_class("stale")
    page.unroute("**/metrics")
    expect(page.locator("#error")).to_be_hidden()
    expect(page.locator("#live")).not_to_have_class("stale")


def test_a_tenants_key_gets_a_preview_and_only_an_operators_the_figures(page):
    def guard(route):
        key = route.request.headers.get("authorization", "").removeprefix("Bearer ")
        if key == "operator" or (key == "tenant" and "/v1/" in route.request.url):
            return route.continue_()
        error = {"error": {"message": "this route needs an operator key"}}
        return route.fulfill(status=403 if key == "tenant" else 401, json=error)

    page.route(lambda url: "/v1/" in url or url.endswith("/metrics"), guard)
    page.reload()
    expect(page.locator("#error")).to_contain_text("needs an API key")
    for key, complaint in ("clé", "not printable ASCII"), ("tenant", "needs an operator key"):
        page.fill("#key", key)
        page.keyboard.press("Enter")
        expect(page.locator("#error")).to_contain_text(complaint)
    submit(page, "User: Hello.")
    expect(page.locator("#verdict")).to_contain_text("Unchanged")
    page.fill("#key", "operator")
    page.keyboard.press("Enter")
    expect(figure(page, "Compactions")).to_have_text("0")
    expect(page.locator("#key")).to_be_hidden()
    assert "operator" not in page.url


def test_a_preview_shows_each_fate_and_markup_stays_text(page):
    rule, log = f"Never write {MARKUP} here.", f"{MARKUP}\n{output(random.Random(0), 900)}"
    messages = [user(rule), *chatter(20), *exchange(log)]
    submit(page, json.dumps(messages))
    seen = preview(History(messages), Policy(2048), TokenCounts(ToyCounter()))
    expect(page.locator(".outcome .fate")).to_have_text([o.fate for o in seen.outcomes])
    expect(page.locator("#verdict")).to_contain_text(f"become {seen.report.tokens_after:,}")
    expect(page.locator("#verdict pre").first).to_contain_text(rule)
    page.get_by_role("button", name="shortened 1").click()
    page.locator(".outcome summary").click()
    expect(page.locator(".outcome pre").last).to_be_visible()
    expect(page.locator(".outcome pre")).to_contain_text([MARKUP, MARKUP])
    assert page.locator("img, b").count() == 0


def test_each_form_of_transcript_gives_the_same_request(page, stand_in):
    messages = [user("Größe?\nuser guide"), assistant("Two: a, b.")]
    for text in (
        json.dumps({"messages": messages}, indent=2),
        json.dumps(messages),
        "\r\n\r\n".join(map(json.dumps, messages)),
        "\nUser: Größe?\r\nuser guide\r\n\r\nASSISTANT:\r\nTwo: a, b.\r\n",
        "**Human:** Größe?\nuser guide\n**AI:** Two: a, b.",
    ):
        for encoding in "utf-8-sig", "utf-16":
            page.get_by_role("button", name="Clear").click()
            stand_in.asked = None
            file = {"name": "a", "mimeType": "text/plain", "buffer": text.encode(encoding)}
            page.set_input_files("#file", [file])
            expect(page.locator(".outcome")).to_have_count(2)
            assert stand_in.asked == {"messages": messages}


def test_a_bad_transcript_is_told_its_fault(page):
    for text, complaint in {
        " ": "Paste a transcript",
        '[{"role": "user",]': "not valid JSON",
        '{"role": "user"}\n\n{"role"': "Line 3",
        "Notes\nUser: Hello.": 'begins a line with "User:"',
    }.items():
        submit(page, text)
        expect(page.locator("#refusal")).to_contain_text(complaint)


def test_a_large_paste_stays_out_of_the_field_and_comes_in_pages(page, stand_in):
    text = json.dumps([user("Begin."), *chatter(1000), assistant("The end.")])
    page.locator("#text").evaluate(PASTE, text)
    assert f"{len(text):,} characters" in page.get_attribute("#text", "placeholder")
    page.fill("#window", "200000")
    page.select_option("#policy", "window")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".outcome")).to_have_count(100)
    assert stand_in.asked["farspan"] == {"compaction": "window"}
    page.get_by_role("button", name="Last").click()
    expect(page.locator(".choices")).to_contain_text("2,001 to 2,002 of 2,002")
    expect(page.locator(".outcome").last).to_contain_text("The end.")
