"""The registry: plugins by kind and name, imported when first asked for."""

import inspect
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import pluggy

from spinbench.contracts import plugin as hooks
from spinbench.contracts.identity import (
    is_built_in,
    module_version,
    named_files,
    plugin_version,
    renew_version,
)
from spinbench.contracts.local_modules import IMPORTS_ATTRIBUTE, import_file
from spinbench.contracts.method import Method
from spinbench.contracts.model import Model
from spinbench.contracts.options import Place, parse_options, show
from spinbench.contracts.plugin import Plugin
from spinbench.contracts.prior import Prior
from spinbench.contracts.pruner import Pruner
from spinbench.contracts.task import Task
from spinbench.errors import InputError, suggest, summarize

KINDS: dict[str, type[Plugin]] = {
    "prior": Prior,
    "pruner": Pruner,
    "model": Model,
    "task": Task,
    "method": Method,
}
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
        if (own.names_files or not is_built_in(own)) and (files := named_files(self.plugin)):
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


class _Offer(NamedTuple):
    """A plugin that is known by name, and perhaps not imported yet."""

    origin: str
    """The distribution, file or module that it comes from."""
    load: Callable[[], Any]


class Registry:
    """Every plugin that a suite can name: the installed ones, and those of `plugins`."""

    def __init__(self, plugins: Iterable[PluginSource] = ()) -> None:
        self.broken_hooks: dict[str, str] = {}
        self._manager = pluggy.PluginManager("spinbench")
        self._manager.add_hookspecs(hooks)
        installed = entry_points()
        self._register_hooks(installed.select(group="spinbench.hooks"))
        self._offers: dict[tuple[str, str], list[_Offer]] = {}
        self._imported_from: dict[str, Path] = {}
        # Reading a distribution's name parses all of its metadata.
        name_of = cache(attrgetter("name"))
        for kind in KINDS:
            for entry in installed.select(group=f"spinbench.{kind}s"):
                offer = _Offer(name_of(entry.dist) if entry.dist else entry.module, entry.load)
                self._offers.setdefault((kind, entry.name), []).append(offer)
        sources = (s if isinstance(s, type) else Path(s).expanduser().resolve() for s in plugins)
        for source in dict.fromkeys(sources):
            if isinstance(source, Path):
                self._add_file(source)
            else:
                self._add_class(_kebab_case(source.__name__), source)
                renew_version(source)
        for name, plugin in chain.from_iterable(self.hook.spinbench_plugins()):
            self._add_class(name, plugin)

    def origins(self, kind: str, name: str) -> list[str]:
        return sorted(offer.origin for offer in self._offers[kind, name])

    def set_built_in_aside(self, kind: str, name: str) -> None:
        """For a stored row whose own plugin has a name that a built-in one has taken since."""
        if own := [offer for offer in self._offers[kind, name] if offer.origin != "spinbench"]:
            self._offers[kind, name] = own

    @property
    def hook(self) -> pluggy.HookRelay:
        return self._manager.hook

    def metrics_versions(self) -> list[str]:
        """What identifies the hooks that add metrics, so that changing one scores again."""
        implementations = self.hook.spinbench_metrics.get_hookimpls()
        return sorted(module_version(inspect.getmodule(i.function)) for i in implementations)

    def names(self, kind: str) -> list[str]:
        return sorted(name for offered_kind, name in self._offers if offered_kind == kind)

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
        """A plugin with its options checked."""
        token = registry_in_use.set(self)
        try:
            return Choice(name, parse_options(self.plugin_class(kind, name, place), options, place))
        finally:
            registry_in_use.reset(token)

    def _add_class(self, name: str, plugin: Any, origin: str | None = None) -> None:
        kinds = [k for k in KINDS if isinstance(plugin, type) and issubclass(plugin, KINDS[k])]
        if not kinds:
            raise InputError(
                f"The plugin '{name}' must subclass Prior, Pruner, Model, Task or Method."
            )
        offer = _Offer(origin or plugin.__module__, lambda: plugin)
        self._offers.setdefault((kinds[0], name), []).append(offer)

    def _add_file(self, path: Path) -> None:
        """Its hooks, and each public class in it: `MyPrior` under `my-prior`."""
        module = import_file(path)
        for name, local in vars(module)[IMPORTS_ATTRIBUTE].items():
            if (other := self._imported_from.setdefault(name, local.path)) != local.path:
                raise InputError(
                    f"{path}: imports '{name}' from {local.path}, and another plugin file imports "
                    f"it from {other}. Rename one of the two."
                )
        for name, value in inspect.getmembers(module, inspect.isclass):
            is_own = value.__module__ == module.__name__ and not name.startswith("_")
            if is_own and issubclass(value, Plugin):
                self._add_class(_kebab_case(name), value, str(path))
        try:
            self._manager.register(module)
            self._manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise InputError(f"{path}: a hook is wrong ({summarize(error)}). Fix it.") from error

    def _register_hooks(self, entries: Iterable[EntryPoint]) -> None:
        for entry in entries:
            try:
                self._manager.register(entry.load(), name=entry.name)
            except (Exception, SystemExit) as error:
                if self._manager.has_plugin(entry.name):
                    self._manager.unregister(name=entry.name)
                self.broken_hooks[entry.name] = summarize(error)
                _log.warning("Skipping the broken hooks '%s' (%s).", entry.name, summarize(error))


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
        if loaded.needs not in (None, "dense", "pruned", "pretrained"):
            raise TypeError("its `needs` must be None, 'dense', 'pruned' or 'pretrained'")


def _kebab_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", name).lower()
