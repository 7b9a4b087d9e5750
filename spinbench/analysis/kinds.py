"""The analyses by name, and running one over a run's benchmarks."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from spinbench.analysis.exhibit import Exhibit, note_under_title, styled
from spinbench.analysis.study import Effort, NotApplicableError, Study
from spinbench.errors import InputError
from spinbench.hashing import digest
from spinbench.run.device import computing_on
from spinbench.run.failures import refusing_exit
from spinbench.store.files import slug
from spinbench.training.memory import keeping_freed_memory

_log = logging.getLogger("spinbench")


@contextmanager
def drawing() -> Iterator[None]:
    with styled(), keeping_freed_memory(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def exhibits_of(kind: str, given: Study | Effort) -> Iterator[Exhibit]:
    """Each kind is the module of its name."""
    analyze = import_module(f"spinbench.analysis.{kind}").analyze
    if isinstance(given, Effort):
        yield from analyze(given)
        return
    with computing_on(given.subjects[0].device), refusing_exit():
        for exhibit in analyze(given):
            yield _with_flags(exhibit, given)


def _with_flags(exhibit: Exhibit, study: Study) -> Exhibit:
    """A figure may be shown far from its table, so it names its flagged entries itself."""
    shown = {row["label"] for row in exhibit.numbers}.intersection(study.labels)
    flagged = study.flags(shown)
    notes = [
        f"{flag} (all entries)"
        if len(labels) == len(shown) > 1
        else f"{flag} ({', '.join(labels)})"
        for flag, labels in flagged.items()
    ]
    if notes:
        note_under_title(exhibit.figure, f"Flagged: {'; '.join(notes)}")
    numbers = [
        {**row, "flags": ", ".join(flag for flag in flagged if row["label"] in flagged[flag])}
        for row in exhibit.numbers
    ]
    return replace(exhibit, numbers=numbers)


def write_analysis(kind: str, studies: Sequence[Study], out: Path) -> Iterator[Path]:
    """A benchmark that it does not apply to is passed over, unless all are."""
    refusals = []
    for study in studies:
        # The digest tells apart titles that differ only in what a slug drops.
        suffix = f"-{slug(study.title, 60)}-{digest(study.title)[:4]}"
        try:
            for exhibit in exhibits_of(kind, study):
                yield exhibit.write(out, exhibit.name + suffix)
        except NotApplicableError as reason:
            refusals.append(f"{kind} does not apply to {study.title}: {reason}.")
    if len(refusals) == len(studies):
        raise InputError(refusals[0])
    for refusal in refusals:
        _log.warning(refusal)
