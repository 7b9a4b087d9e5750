"""The folder in which torch keeps compiled code, and what can go wrong with it."""

import struct
from pathlib import Path

from spinbench.errors import InputError
from spinbench.store.files import is_locked
from spinbench.torch_private import compile_cache

# Of a 64-bit ELF file: its signature, and the start, entry size and length of its last table.
_ELF_HEADER = struct.Struct("<5s35xQ10xHH")


def require_compile_cache() -> Path:
    """Even uncompiled training needs the folder, as torch's optimisers import its compiler."""
    try:
        return compile_cache()
    except OSError as error:
        raise InputError(
            f"{error.filename}: torch cannot make its cache here ({error.strerror}). "
            "Set TORCHINDUCTOR_CACHE_DIR to a folder that you can write to."
        ) from error


def discard_cut_libraries() -> None:
    """A full disk or a kill can leave half a library, and loading that kills the process."""
    folder = require_compile_cache()
    for library in folder.glob("*/*.so"):
        lock = folder / "locks" / f"{library.name.partition('.')[0]}.lock"
        if _is_cut_short(library) and not is_locked(lock):
            library.unlink(missing_ok=True)


def _is_cut_short(library: Path) -> bool:
    try:
        with library.open("rb") as file:
            signature, start, size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
            return signature == b"\x7fELF\x02" and library.stat().st_size < int(
                start + size * count
            )
    except struct.error:
        return True
    except OSError:
        return False
