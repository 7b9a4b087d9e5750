"""The corrections that have changed results, and the entries that each of them reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spinbench.board.entry import Entry


@dataclass(frozen=True)
class Correction:
    """A change that outdates the entries that it reaches, if earlier numerics made them."""

    numerics: int
    """The first version that has it."""
    change: str
    """For readers of the site: what is different now."""
    reaches: Callable[["Entry"], bool]


def _was_fine_tuned(entry: "Entry") -> bool:
    return entry.plugins.pruner is not None and entry.sparsity != 0


def _chose_its_epoch_from_few_draws(entry: "Entry") -> bool:
    has_few_draws = entry.fit_value("validation_samples") == 3
    return entry.protocol == "paper" and has_few_draws and entry.fit_value("keep") != "last"


def _is_resnet18(entry: "Entry") -> bool:
    return entry.plugins.model.name == "resnet18"


def _cropped_after_enlarging(entry: "Entry") -> bool:
    return entry.protocol == "paper" and entry.plugins.model.name in ("resnet18", "mobilenet-v2")


def _split_its_own_files(entry: "Entry") -> bool:
    return entry.plugins.task.name in ("table", "image-folder", "huggingface")


CORRECTIONS = (
    Correction(2, "Pruned networks are now fine-tuned as SPIN's authors do it.", _was_fine_tuned),
    Correction(
        2,
        "The paper's recipe now chooses a fit's epoch from 30 draws, not 3.",
        _chose_its_epoch_from_few_draws,
    ),
    Correction(2, "ResNet-18 now starts every BatchNorm scale at 1.", _is_resnet18),
    Correction(2, "Enlarged images now get a random resized crop.", _cropped_after_enlarging),
    Correction(2, "Repeated rows now stay on one side of a split.", _split_its_own_files),
)
