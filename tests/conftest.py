"""What tests share: vLLM's cache, and programs such as Chromium and Prometheus."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="session", autouse=True)
def one_vllm_cache(tmp_path_factory):
    """Each server has a new home, where vLLM would spend ten seconds inspecting the model again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_CACHE_ROOT", str(tmp_path_factory.mktemp("vllm")))
        yield


@pytest.fixture(scope="session")
def program():
    """The path of the first of these programs that is installed. Without one, the test skips."""

    def program(*names):
        path = next(filter(None, map(shutil.which, names)), None)
        return path or pytest.skip(f"{names[0]} is not installed: .ci/run shows how")

    return program


@pytest.fixture(scope="module")
def browser(program):
    """For one module, as Playwright keeps an event loop running in this thread."""
    path = program("chromium", "google-chrome")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page. It fails the test if the page throws, or asks another host for anything."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))

    def visit(root, path=""):
        page.on("request", lambda r: r.url.startswith(root) or faults.append(r.url))
        page.goto(root + path)
        return page

    yield visit
    page.close()
    assert not faults
