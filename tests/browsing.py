"""A site under a sub-path, in a browser that can reach nothing else."""

import contextlib
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

_PATIENCE = 30_000


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def under_a_sub_path(out):
    """The address of `out/html`, as Pages would serve it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=out)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/html/"
        finally:
            server.shutdown()


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium: apt install chromium")
    expect.set_options(timeout=_PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def watched_page(browser, site):
    """Fails on a request to anything but the site, and on any error in the page or its console."""
    problems = []
    page = browser.new_page(base_url=site, viewport={"width": 1360, "height": 900})
    page.set_default_timeout(_PATIENCE)
    page.route(lambda url: not url.startswith(site), lambda route: (problems.append(route.request.url), route.abort()))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    with contextlib.closing(page):
        yield page
    assert problems == []
