from pathlib import Path

import numpy as np

from spinbench.data.catalog import Catalog, SplitRef
from spinbench.options import Place
from spinbench.registry.registry import Registry


def read(task, part="test", root="data", **options):
    """A split's inputs and targets, found, checked and decoded as a run would."""
    chosen = Registry().choose("task", task, options, Place("test"))
    split = Catalog(Path(root)).get(SplitRef(chosen, part, None))
    return np.asarray(split.inputs), np.asarray(split.targets)
