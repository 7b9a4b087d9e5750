"""The registry: plugins by kind and name, imported when first asked for."""

import inspect
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

import pluggy

from spinbench.contracts import hooks
from spinbench.contracts.plugin import Plugin
from spinbench.contracts.prior import Prior
from spinbench.errors import InputError, suggest, summarize
from spinbench.options import Place, parse_options, show
from spinbench.registry.identity import module_version, plugin_version
from spinbench.registry.sources import KINDS, EntryPoints, LocalFile, Offer, offer_class

PluginT = TypeVar("PluginT", bound=Plugin, covariant=True)
_log = logging.getLogger("spinbench")

ENTRY_KEYS = ("label", "pruner", "sparsity", "method", "fit", "grid", "tune")
_RESERVED_OPTIONS = {"name", "version", *ENTRY_KEYS}


@dataclass(frozen=True)
class Choice(Generic[PluginT]):
    """A plugin with its options set, under the name that it was asked for by."""

    name: str
    plugin: PluginT

    def describe(self) -> dict[str, Any]:
        options = self.plugin.model_dump(mode="json")
        return {"name": self.name, "options": options, "version": plugin_version(type(self.plugin))}

    def changed_options(self) -> dict[str, Any]:
        return self.plugin.model_dump(mode="json", exclude_defaults=True)

    @property
    def title(self) -> str:
        return " ".join([self.name, *spell_options(self.changed_options())])


def spell_options(options: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}={value if isinstance(value, str) else show(value).replace(', ', ',')}"
        for key, value in options.items()
    ]


class Registry:
    """The installed plugins, and those in some local files."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.broken_hooks: dict[str, str] = {}
        self._manager = pluggy.PluginManager("spinbench")
        self._manager.add_hookspecs(hooks)
        self._manager.register(EntryPoints())
        self._register_installed_hooks()
        for path in dict.fromkeys(file.resolve() for file in files):
            self._register_file(path)
        self._offers: dict[tuple[str, str], list[Offer]] = {}
        for offered in self._manager.hook.spinbench_plugins():
            for item in offered:
                offer = item if isinstance(item, Offer) else offer_class(*item)
                self._offers.setdefault((offer.kind, offer.name), []).append(offer)

    @property
    def hook(self) -> pluggy.HookRelay:
        return self._manager.hook

    def metrics_versions(self) -> list[str]:
        """What identifies the hooks that add metrics, so that changing one scores again."""
        implementations = self.hook.spinbench_metrics.get_hookimpls()
        return sorted(module_version(inspect.getmodule(i.function)) for i in implementations)

    def names(self, kind: str) -> list[str]:
        return sorted(name for offered_kind, name in self._offers if offered_kind == kind)

    def origins(self, kind: str, name: str) -> list[str]:
        return sorted(offer.origin for offer in self._offers[kind, name])

    def plugin_class(self, kind: str, name: str, place: Place) -> type[Plugin]:
        """Import one plugin. Whatever is wrong with it is reported against its name."""
        if (kind, name) not in self._offers:
            place.fail(f"there is no {kind} '{name}'. {suggest(name, self.names(kind))}")
        offer, *rivals = self._offers[kind, name]
        if rivals:
            both = " and ".join(self.origins(kind, name))
            place.fail(f"the {kind} '{name}' comes from both {both}. Rename or remove one.")
        try:
            loaded: type[Plugin] = offer.load()
            _check_contract(loaded, KINDS[kind])
        except (Exception, SystemExit) as error:
            place.fail(
                f"the {kind} '{name}' from {offer.origin} is broken ({summarize(error)}). "
                "Fix or uninstall it."
            )
        return loaded

    def choose(self, kind: str, name: str, options: Mapping[str, Any], place: Place) -> Choice[Any]:
        return Choice(name, parse_options(self.plugin_class(kind, name, place), options, place))

    def _register_installed_hooks(self) -> None:
        for entry in entry_points(group="spinbench.hooks"):
            try:
                self._manager.register(entry.load(), name=entry.name)
            except (Exception, SystemExit) as error:
                if self._manager.has_plugin(entry.name):
                    self._manager.unregister(name=entry.name)
                self.broken_hooks[entry.name] = summarize(error)
                _log.warning("Skipping the broken hooks '%s' (%s).", entry.name, summarize(error))

    def _register_file(self, path: Path) -> None:
        file = LocalFile(path)
        self._manager.register(file)
        try:
            self._manager.register(file.module)
            self._manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise InputError(f"{path}: a hook is wrong ({summarize(error)}). Fix it.") from error


def _check_contract(loaded: object, base: type[Plugin]) -> None:
    if not (isinstance(loaded, type) and issubclass(loaded, base)):
        raise TypeError(f"it is not a subclass of spinbench.{base.__name__}")
    if inspect.isabstract(loaded):
        raise TypeError(f"it does not define {', '.join(sorted(loaded.__abstractmethods__))}")
    if reserved := sorted(_RESERVED_OPTIONS & set(loaded.model_fields)):
        raise TypeError(f"'{reserved[0]}' is reserved and cannot be an option")
    if issubclass(loaded, Prior):
        if loaded.log_prob is Prior.log_prob and loaded.kl is Prior.kl:
            raise TypeError("it defines neither log_prob nor kl")
        if loaded.needs not in (None, "dense", "pruned"):
            raise TypeError("its `needs` must be None, 'dense' or 'pruned'")
