"""What the five kinds of plugin share."""

from collections.abc import Mapping
from typing import Any, ClassVar

from spinbench.contracts.options import Options


class Plugin(Options):
    """A plugin's annotated fields are its options; its docstring's first line describes it."""

    version: ClassVar[str | None] = None
    """Stored results are reused while this stays the same. Unset, the source stands in for it."""


class PluginWithRecipe(Plugin):
    """A plugin that can bring default settings of its own."""

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        """Defaults in the shape of a suite's tables, such as `{"dense": {"lr": 0.01}}`."""
        return {}
