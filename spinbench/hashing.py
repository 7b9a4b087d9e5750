"""Digests that are the same on every machine."""

import hashlib
import json


def digest(value: object) -> str:
    """The SHA-256 of a value's canonical JSON."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    """The seed of the random stream that `parts` name."""
    return int(digest(parts)[:15], 16)
