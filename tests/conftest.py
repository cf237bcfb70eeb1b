"""Which tests are slow, and what tests share: vLLM's cache, and programs such as Chromium."""

import gc
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import postgres
import servers
from isolated import isolated

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

SERVER_FOLDERS = "continuity/", "e2e/"
SERVER_IMPORTS = servers, servers.serving, servers.on_cpu, servers.small, servers.tiny
SLOW_IMPORTS = isolated, postgres
SLOW_FIXTURES = {"program", "postgresql"}
SLOW_TESTS = (
    "bench/test_load.py::test_vllms_generator",
    "compaction/test_ahead.py::test_the_promises_hold",
    "compaction/test_transcripts.py",
    "engine/test_auxiliary_models.py",
    "engine/test_cuda_attention.py",
    "engine/test_default_tier.py::test_the_tier_holds",
    "engine/test_images.py",
    "engine/test_launch.py::test_a_users_flag",
    "engine/test_launch.py::test_the_offload_tier",
    "engine/test_timing.py",
    "test_manual.py::test_commands_that_start_servers",
)
"""The starts of the names of tests that take long, though they need no other program."""


def pytest_itemcollected(item):
    """Marks a test by its folder, its fixtures and what its module imports."""
    name = item.nodeid.removeprefix("tests/")
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    fixtures = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}

    def imports(*wanted):
        return any(value is each for value in vars(item.module).values() for each in wanted)

    if name.startswith(SERVER_FOLDERS) or imports(*SERVER_IMPORTS):
        item.add_marker("real_server")
    is_slow = name.startswith(SLOW_TESTS) or fixtures & SLOW_FIXTURES or imports(*SLOW_IMPORTS)
    if is_slow or item.get_closest_marker("real_server"):
        item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports leave millions of lasting objects, which each full garbage collection would walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def one_vllm_cache(pytestconfig, tmp_path_factory):
    """Each server has a new home, where vLLM would spend ten seconds inspecting the model again.

    vLLM checks each entry against its own source, so the cache may outlast a run.
    """
    cache = getattr(pytestconfig, "cache", None)
    folder = cache.mkdir("vllm") if cache else tmp_path_factory.mktemp("vllm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_CACHE_ROOT", str(folder))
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
