"""Finding the class of a grader type or an agent kind by its name, among the built-in ones and those of plugins."""

import graphlib
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from evalwright.core.errors import Refusal, located, some, suggest
from evalwright.core.jsontext import dumps
from evalwright.core.spec import decoded, parse_tagged
from evalwright.core.text import quote
from evalwright.host.plugins import packages
from evalwright.host.plugins.packages import Plugin
from evalwright.host.plugins.parts import RELEASE_KEY, AbsentPart, PluginPart, without_release
from evalwright.host.programs import Runnable

_NAME = re.compile(r"[a-z][a-z0-9_.-]{0,63}")
# The store and the config file give these a meaning of their own, and leave some of them out of a hash.
_RESERVED_OPTIONS = (RELEASE_KEY, "name", "description", "tags", "holdout", "cluster", "use", "parts")

R = TypeVar("R", bound=Runnable)


@dataclass(kw_only=True)
class Registry(Generic[R]):
    """The grader types, or the agent kinds.

    Installed packages are searched only for a name that is not built in, and a plugin is imported only when it is
    named or listed. So a project that uses none pays nothing for them, and a broken one harms only its own name.
    """

    tag: str
    """The field of a spec that has the name."""
    group: str
    """The entry-point group."""
    built_in: Mapping[str, type[R]]
    reserved: Collection[str]
    """Further names that a plugin cannot take."""
    base: type[R]
    """What a plugin's class derives from."""
    check_class: Callable[[type[R]], None]
    """Refuses a class that a plugin cannot offer."""
    guard: type[PluginPart]
    """The class that is laid over each plugin's."""
    absent: type[AbsentPart]
    _loaded: dict[str, type[R] | str] = field(default_factory=dict)
    """By name, a plugin's class, or why it cannot be used."""

    def parse(self, data: Any) -> R:
        """Parse a spec as a caller wrote it, for the installed release of its plugin if it has one."""
        data = decoded(data)
        name = data.get(self.tag) if isinstance(data, dict) else None
        if not isinstance(name, str) or name in self.built_in:
            return parse_tagged(data, self.tag, self.built_in)
        if RELEASE_KEY in data and not self.has_plugin(name):
            raise Refusal(self._not_installed(data[RELEASE_KEY]))
        return self.get(name).parse(without_release(data))

    def parse_stored(self, data: Any) -> R:
        """Parse a spec that may name a release of a plugin. Unless just that one is installed, it refuses to run."""
        if isinstance(data, dict) and RELEASE_KEY in data and (why := self._why_absent(data)):
            return cast(R, self.absent.of(data, why))
        return self.parse(data)

    def get(self, name: str) -> type[R]:
        """The class of a name. It refuses a name that is unknown, or whose plugin cannot be used."""
        if name in self.built_in:
            return self.built_in[name]
        if not self.has_plugin(name):
            hint = suggest(name, [*self.built_in, *self.plugin_names()])
            if not hint.endswith("?"):
                hint += " If it is a plugin's, install that package beside Evalwright, and restart."
            raise Refusal(f"unknown {self.tag} {quote(name)}. {hint}").at(self.tag)
        loaded = self._load(name)
        if isinstance(loaded, str):
            raise Refusal(loaded).at(self.tag)
        return loaded

    def plugin_names(self) -> list[str]:
        """The names that installed packages add, whether or not their plugins work. This imports none."""
        return [name for name in packages.find(self.group) if not self._is_taken(name)]

    def has_plugin(self, name: str) -> bool:
        return not self._is_taken(name) and name in packages.find(self.group)

    def plugins(self) -> dict[str, type[R]]:
        """The classes of the plugins that work, by name."""
        loaded = {name: self._load(name) for name in packages.find(self.group)}
        return {name: item for name, item in loaded.items() if not isinstance(item, str)}

    def problems(self) -> list[str]:
        """Why each of the other plugins cannot be used."""
        loaded = map(self._load, packages.find(self.group))
        return [item for item in loaded if isinstance(item, str)]

    def release_of(self, name: str) -> str:
        """The package and version of a plugin that works."""
        return cast(type[PluginPart], self.get(name))._release

    def _is_taken(self, name: str) -> bool:
        return name in self.built_in or name in self.reserved

    def _why_absent(self, spec: dict[str, Any]) -> str | None:
        name = spec.get(self.tag)
        if not isinstance(name, str) or name in self.built_in:
            return None
        if not self.has_plugin(name):
            return self._not_installed(spec[RELEASE_KEY])
        loaded = self._load(name)
        if isinstance(loaded, str):
            return loaded
        if self.release_of(name) == spec[RELEASE_KEY]:
            return None
        return (
            f"it needs the plugin {spec[RELEASE_KEY]}, and {self.release_of(name)} is installed here. "
            "Install the release that it needs, or start a new run of the latest version."
        )

    def _not_installed(self, release: Any) -> str:
        return f"it needs the plugin {release}, which is not installed here. Install it beside Evalwright, and restart."

    def _load(self, name: str) -> type[R] | str:
        if name not in self._loaded:
            plugins = packages.find(self.group)[name]
            owners = " and ".join(sorted(plugin.package for plugin in plugins))
            try:
                self._loaded[name] = self._build(name, plugins)
            except Refusal as refusal:
                self._loaded[name] = f"the {self.tag} {quote(name)} of {owners} cannot be used: {refusal}"
        return self._loaded[name]

    def _build(self, name: str, plugins: list[Plugin]) -> type[R]:
        """Import a plugin's class, check it, and lay the guard over it."""
        if self._is_taken(name):
            raise Refusal("that name is Evalwright's own, and keeps its built-in meaning. The plugin needs another.")
        if len(plugins) > 1:
            raise Refusal("more than one package adds that name. Uninstall all but one.")
        if not _NAME.fullmatch(name):
            raise Refusal("a name starts with a small letter, and has up to 64 small letters, digits, _, - and dots")
        [plugin] = plugins
        own = packages.load(plugin)
        if not (isinstance(own, type) and issubclass(own, self.base)):
            raise Refusal(f"{plugin.entry_point.value} is not a subclass of evalwright.plugins.{self.base.__name__}")
        self.check_class(own)
        try:
            guarded = self._guarded(own, plugin)
            self._check_example(guarded, name)
            _check_not_recursive(guarded.model_json_schema())
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(f"checking its options raised {packages.describe_error(error)}") from None
        return guarded

    def _guarded(self, own: type[R], plugin: Plugin) -> type[R]:
        options = {name: info.alias or name for name, info in own.model_fields.items()}
        added = [written for name, written in options.items() if name not in self.base.model_fields]
        if taken := [name for name in added if name in _RESERVED_OPTIONS]:
            raise Refusal(f"an option cannot be called {some(taken)}")
        guarded: Any = type(own.__name__, (self.guard, own), {"__doc__": own.__doc__, "__module__": own.__module__})
        guarded._plugin = plugin
        guarded._release = packages.imported_release(plugin.package, plugin.top_module)
        guarded._options = options.keys() - self.base.model_fields.keys()
        if guarded._release is None:
            raise Refusal("it has been removed since this process started")
        return cast(type[R], guarded)

    def _check_example(self, guarded: type[R], name: str) -> None:
        example = getattr(guarded, "example", None)
        if not isinstance(example, dict) or example.get(self.tag) != name:
            raise Refusal(f"its class needs an example, such as `example: ClassVar = {dumps({self.tag: name})}`")
        with located("its example"):
            guarded.parse(example)


def check_implements(own: type, base: type, method: str) -> None:
    """Refuse a plugin's class unless it has its own async version of a method."""
    function = getattr(own, method)
    if function is getattr(base, method) or not inspect.iscoroutinefunction(function):
        raise Refusal(f"its class needs a method `async def {method}`")


def _check_not_recursive(schema: dict[str, Any]) -> None:
    """Refuse options that contain themselves, since the schemas that users get are written out in full."""
    definitions = schema.get("$defs", {})
    references = {name: re.findall(r'"#/\$defs/([^"]+)"', dumps(item)) for name, item in definitions.items()}
    try:
        graphlib.TopologicalSorter(references).prepare()
    except graphlib.CycleError:
        raise Refusal("the type of an option cannot contain itself") from None
