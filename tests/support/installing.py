import subprocess
import sys
from pathlib import Path


def install(*packages):
    """Into a folder of the test's own. Returns that folder, for the import path."""
    options = [
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "site-packages",
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)
    return Path("site-packages").resolve()
