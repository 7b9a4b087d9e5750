"""Finding a suite file and turning its bytes into a table."""

import re
import tomllib
from pathlib import Path
from typing import Any

from spinbench.errors import InputError, suggest
from spinbench.text import read_text

_MOST_BYTES = 2**20
_PACKAGE = Path(__file__).resolve().parent.parent


def bundled_suites() -> dict[str, Path]:
    """The suites in the wheel, or in the checkout under an editable install."""
    folder = _PACKAGE / "_suites"
    if not folder.is_dir():
        folder = _PACKAGE.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_suite(reference: str | Path) -> Path:
    """A path, or else a bundled suite given as `NAME`, `NAME.toml` or `suites/NAME.toml`."""
    path = Path(reference).expanduser()
    if path.exists() and not path.is_dir():
        return path
    bundled = bundled_suites()
    name = path.name.removesuffix(".toml")
    if path.parent in (Path(), Path("suites")) and name in bundled:
        return bundled[name]
    nearby = {str(file) for file in path.parent.glob("*.toml")}
    known = nearby | {f"suites/{name}.toml" for name in bundled}
    raise InputError(f"{reference}: no such suite file. {suggest(str(path), known)}")


def read_document(path: Path) -> dict[str, Any]:
    """The contents of a TOML file."""
    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path}: is over 1 MiB, too large for a suite. Use grids, or split it.")
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.{_quote_line(text, error)}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: has a value too deep or too long. Simplify it.") from error


def _quote_line(text: str, error: tomllib.TOMLDecodeError) -> str:
    found = re.search(r"at line (\d+)", str(error))
    if not found:
        return " Check for an unclosed bracket or quote."
    line = text.split("\n")[int(found[1]) - 1]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        advice = "Replace the curly quotes with straight ones"
    elif re.search("[\u00a0\u200b\u202f\ufeff]", line):
        advice = "Retype the non-breaking or invisible spaces"
    else:
        advice = "Fix this line"
    return f"\n{advice}: {line.strip()[:80]}"
