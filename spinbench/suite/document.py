"""Finding a suite file and reading it, or taking a suite from Python."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spinbench.contracts.options import Place
from spinbench.contracts.text import read_text
from spinbench.errors import InputError, suggest
from spinbench.suite.limits import MOST_BYTES, MOST_STAGES, refuse_too_deep


def shipped(name: str) -> Path:
    """The folder `suites` or `leaderboard`: the wheel's, or an editable install's."""
    package = Path(__file__).resolve().parent.parent
    return package / f"_{name}" if (package / f"_{name}").is_dir() else package.parent / name


def bundled_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("suites").glob("*.toml"))}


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
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path}: is over 1 MiB, too large for a suite. Use grids, or split it.")
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.{_quote_line(text, error)}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: has a value too deep or too long. Simplify it.") from error
    refuse_too_deep(document, Place(str(path)))
    return document


def as_document(suite: Mapping[str, Any], place: Place) -> dict[str, Any]:
    """A suite written in Python, with the types that TOML would give. None leaves a key out."""
    refuse_too_deep(suite, place)
    return dict(_as_toml(suite, place))


def _as_toml(value: Any, place: Place) -> Any:
    if isinstance(value, Mapping):
        return {
            str(key): _as_toml(inner, place / str(key))
            for key, inner in value.items()
            if inner is not None
        }
    if isinstance(value, range) and value[MOST_STAGES:]:
        place.fail(f"has over {MOST_STAGES:,} values. Shorten it.")
    if isinstance(value, list | tuple | range):
        return [_as_toml(inner, place / index) for index, inner in enumerate(value)]
    if isinstance(value, type):
        place.fail(f"is the class {value.__name__}. Pass it in plugins=[...], and name it here.")
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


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
