from pathlib import Path
from unittest.mock import patch

import numpy as np

from spinbench.contracts.options import Place
from spinbench.contracts.registry import Registry
from spinbench.data.catalog import Catalog, SplitRef


def read(task, part="test", root="data", **options):
    """A split's inputs and targets, as a run would read them, but in the order of their files."""
    chosen = Registry().choose("task", task, options, Place("test"))
    with patch.object(type(chosen.plugin), "row_order_varies", False):
        split = Catalog(Path(root)).get(SplitRef(chosen, part, None))
    return np.asarray(split.inputs), np.asarray(split.targets)
