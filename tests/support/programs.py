"""Programs from outside Python. A test skips without one, unless CI says that it must be there."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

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


def compile_latex(body):
    """Compiles tables in a plain article, and fails if any runs over the line or the page."""
    document = f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}"
    Path("paper.tex").write_text(document, encoding="utf-8")
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    overflows = re.findall("Overfull.*|Float too large.*", compiled.stdout)
    assert overflows == [], overflows
