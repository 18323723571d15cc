"""Headless Chromium with WebGPU, a server for its pages, and tensors that pass between NumPy and a page."""

import base64
import os
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from wgrt.ir import dtypes

FLAGS = ["--enable-unsafe-webgpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium(*flags):
    """A Playwright Browser. Where there is no Chromium a test is skipped, unless WGRT_TEST_BROWSER says there is."""
    names = filter(None, [os.environ.get("WGRT_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"])
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if "WGRT_TEST_BROWSER" in os.environ else pytest.skip)("There is no Chromium on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*FLAGS, *flags])
        try:
            yield browser
        finally:
            browser.close()


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requested.append(self.path)
        super().do_GET()

    def end_headers(self):
        # Isolation gives pages threads and a fine clock.
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        self.send_header("Cache-Control", "no-store")
        super().end_headers()


@contextmanager
def serving(folder):
    """A server on this machine alone, with its `url` and the paths that were `requested`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.url, server.requested = f"http://127.0.0.1:{server.server_port}", []
        server.handle_error = lambda *_: None  # a page may drop a download
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def open_page(browser, url):
    """A page that has the functions of chromium.js."""
    page = browser.new_page()
    page.goto(url)
    page.add_script_tag(path=Path(__file__).with_suffix(".js"))
    return page


def to_page(arrays):
    return [
        [name, array.dtype.name, list(array.shape), base64.b64encode(dtypes.pack(array)).decode()]
        for name, array in arrays.items()
    ]


def from_page(tensors):
    return {
        name: dtypes.unpack(np.frombuffer(base64.b64decode(data), np.uint8), dtypes.named(kind), tuple(dims))
        for name, kind, dims, data in tensors
    }
