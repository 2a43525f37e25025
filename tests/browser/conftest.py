"""The built book in headless Chromium. These tests run when they are named, after a build."""

import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.resolve()
BOOK = Path(os.environ.get("MEMORYWALL_BOOK") or FOLDER.parents[1] / "book/_build/html").resolve()
COMMAND = "python -m uv run --locked --group browser pytest tests/browser"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def missing(reason):
    (pytest.fail if os.environ.get("MEMORYWALL_REQUIRE_BROWSER") else pytest.skip)(reason)


def is_named(config):
    paths = [Path(config.invocation_params.dir, argument.partition("::")[0]) for argument in config.args]
    return any(path.resolve().is_relative_to(FOLDER) for path in paths)


def pytest_generate_tests(metafunc):
    if "page_name" in metafunc.fixturenames:
        pages = [path.relative_to(BOOK) for path in BOOK.rglob("*.html")] if is_named(metafunc.config) else []
        names = sorted(page.as_posix() for page in pages if not page.parts[0].startswith("_"))
        metafunc.parametrize("page_name", names or ["index.html"])


@pytest.fixture(scope="session")
def book(request):
    if not is_named(request.config):
        missing(f"the browser tests run apart, after a build: {COMMAND}")
    if not (BOOK / "index.html").exists():
        missing(f"there is no book in {BOOK}. Build it with `snakemake`.")
    return BOOK


@pytest.fixture(scope="session")
def browser(book):
    program = next(filter(None, map(shutil.which, [os.environ.get("CHROMIUM", ""), *BROWSERS])), None)
    if not program:
        missing("Chromium is not on PATH. Install it, or give its path in the variable CHROMIUM.")
    if not find_spec("playwright"):
        missing(f"Playwright is not installed. Run: {COMMAND}")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a file, and gives the page and a list that gathers its failed requests and script errors."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})

    def open_file(file, phone_width=None):
        page, faults = context.new_page(), []
        if phone_width:  # After a later resize, the sidebar would slide over the page and catch taps.
            page.set_viewport_size({"width": phone_width, "height": 700})

        def refuse(route):
            faults.append(f"network request: {route.request.url}")
            route.abort()

        page.route(re.compile("^(?!file:|data:)"), refuse)
        page.on("requestfailed", lambda request: faults.append(f"failed request: {request.url}"))
        page.on("pageerror", lambda error: faults.append(f"script error: {error}"))
        page.goto(file.as_uri())
        return page, faults

    yield open_file
    context.close()
