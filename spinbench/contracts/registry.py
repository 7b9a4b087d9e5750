"""The registry: plugins by kind and name, imported when first asked for."""

import inspect
import logging
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import pluggy

from spinbench.contracts import hooks
from spinbench.contracts.identity import is_built_in, module_version, named_files, plugin_version
from spinbench.contracts.newer_names import NEWER_BUILT_INS
from spinbench.contracts.options import Place, parse_options, show
from spinbench.contracts.plugin import Plugin
from spinbench.contracts.prior import Prior
from spinbench.contracts.sources import (
    KINDS,
    EntryPoints,
    GivenClasses,
    LocalFile,
    Offer,
    offer_class,
)
from spinbench.errors import InputError, suggest, summarize

PluginSource: TypeAlias = str | Path | type[Plugin]
"""A Python file of plugins, or one plugin's class."""
PluginT = TypeVar("PluginT", bound=Plugin, covariant=True)
_log = logging.getLogger("spinbench")

ENTRY_KEYS = ("label", "pruner", "sparsity", "method", "fit", "grid", "tune")
"""What a suite's entry may hold beside the name and the options of its plugin."""
_RESERVED_OPTIONS = {"name", "version", *ENTRY_KEYS}

registry_in_use: ContextVar["Registry | None"] = ContextVar("registry_in_use", default=None)
"""While a plugin's options are checked: so that an option can name a prior from a local file."""


@dataclass(frozen=True)
class Choice(Generic[PluginT]):
    """A plugin with its options set, under the name that it was asked for by."""

    name: str
    plugin: PluginT
    stored_version: str | None = None
    """The version that a stored row recorded, if it was chosen to open that row."""

    def describe(self) -> dict[str, Any]:
        """What stands for this choice in stored rows."""
        options = self.plugin.model_dump(mode="json")
        version = self.stored_version or plugin_version(type(self.plugin))
        return {"name": self.name, "options": options, "version": version}

    @cached_property
    def in_keys(self) -> dict[str, Any]:
        """What stands for it in stage keys: also the files that its options name."""
        described, own = self.describe(), type(self.plugin)
        if not is_built_in(own) and (files := named_files(self.plugin)):
            described["files"] = files
        if vars(own).get("kl") is Prior.kl:
            # Its stored fits may have used the KL of a parent with another density.
            described["kl"] = "its own"
        return described

    def changed_options(self) -> dict[str, Any]:
        return self.plugin.model_dump(mode="json", exclude_defaults=True)

    @property
    def title(self) -> str:
        """The name and the changed options, such as `laplace scale=0.5`."""
        return " ".join([self.name, *spell_options(self.changed_options())])


def spell_options(options: Mapping[str, Any]) -> list[str]:
    """Each as `key=value`, for labels and titles."""
    return [
        f"{key}={value if isinstance(value, str) else show(value).replace(', ', ',')}"
        for key, value in options.items()
    ]


class Registry:
    """Every plugin that a suite can name: the installed ones, and those of `plugins`."""

    def __init__(self, plugins: Iterable[PluginSource] = ()) -> None:
        files, classes = _files_and_classes(plugins)
        self.broken_hooks: dict[str, str] = {}
        self._manager = pluggy.PluginManager("spinbench")
        self._manager.add_hookspecs(hooks)
        self._manager.register(EntryPoints())
        self._register_installed_hooks()
        self._imported_from: dict[str, Path] = {}
        for path in files:
            self._register_file(path)
        self._manager.register(GivenClasses(classes))
        self._offers: dict[tuple[str, str], list[Offer]] = {}
        for offered in self._manager.hook.spinbench_plugins():
            for item in offered:
                offer = item if isinstance(item, Offer) else offer_class(*item)
                self._offers.setdefault((offer.kind, offer.name), []).append(offer)
        self._hidden_built_ins = self._hide_newer_built_ins()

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
        if (kind, name) in self._hidden_built_ins:
            self._hidden_built_ins.remove((kind, name))
            _log.warning(
                "Using the %s '%s' from %s, not the built-in one.", kind, name, offer.origin
            )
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
        """A plugin with its options checked."""
        token = registry_in_use.set(self)
        try:
            return Choice(name, parse_options(self.plugin_class(kind, name, place), options, place))
        finally:
            registry_in_use.reset(token)

    def _hide_newer_built_ins(self) -> set[tuple[str, str]]:
        """Drop those whose name a user's plugin has, and return their kinds and names."""
        hidden = set()
        for key in NEWER_BUILT_INS & self._offers.keys():
            theirs = [offer for offer in self._offers[key] if offer.origin != "spinbench"]
            if 0 < len(theirs) < len(self._offers[key]):
                self._offers[key] = theirs
                hidden.add(key)
        return hidden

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
        for name, module in file.imports.items():
            if (other := self._imported_from.setdefault(name, module.path)) != module.path:
                raise InputError(
                    f"{path}: imports '{name}' from {module.path}, and another plugin file imports "
                    f"it from {other}. Rename one of the two."
                )
        self._manager.register(file)
        try:
            self._manager.register(file.module)
            self._manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise InputError(f"{path}: a hook is wrong ({summarize(error)}). Fix it.") from error


def _files_and_classes(plugins: Iterable[PluginSource]) -> tuple[list[Path], list[type[Plugin]]]:
    files, classes = [], []
    for source in plugins:
        if isinstance(source, type):
            classes.append(source)
        elif isinstance(source, str | Path):
            files.append(Path(source).expanduser().resolve())
        else:
            raise InputError(f"plugins: takes plugin classes and Python files, not {source!r}.")
    return list(dict.fromkeys(files)), list(dict.fromkeys(classes))


def _check_contract(loaded: object, base: type[Plugin]) -> None:
    if not (isinstance(loaded, type) and issubclass(loaded, base)):
        raise TypeError(f"it is not a subclass of spinbench.{base.__name__}")
    if inspect.isabstract(loaded):
        raise TypeError(f"it does not define {', '.join(sorted(loaded.__abstractmethods__))}")
    if reserved := sorted(_RESERVED_OPTIONS & set(loaded.model_fields)):
        raise TypeError(f"'{reserved[0]}' is reserved and cannot be an option")
    if issubclass(loaded, Prior):
        densities = ("log_prob", "joint_log_prob", "kl")
        if all(getattr(loaded, name, None) is getattr(Prior, name, None) for name in densities):
            raise TypeError("it defines neither log_prob nor kl, nor a joint_log_prob")
        if loaded.needs not in (None, "dense", "pruned"):
            raise TypeError("its `needs` must be None, 'dense' or 'pruned'")
