"""Programs from outside Python. A test skips without one, unless CI says that it must be there."""

import os
import shutil
from contextlib import contextmanager

import pytest


def lacking(what):
    (pytest.fail if os.environ.get("SPINBENCH_REQUIRE_PROGRAMS") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin") or lacking(name)


@contextmanager
def browser_page(file, width=1280, scheme="light"):
    """Fails if the page logs an error, or asks for anything but a file."""
    from playwright.sync_api import sync_playwright

    chromium, problems = program("chromium"), []
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        size = {"width": width, "height": 800}
        page = browser.new_page(viewport=size, color_scheme=scheme, offline=True)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        page.goto(file.as_uri())
        yield page
        browser.close()
    assert problems == []
