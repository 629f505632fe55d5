"""The import hook that gives old modules and names their present meaning, with a DeprecationWarning.

A module that has moved is served by a stand-in that forwards to its new place. A module that defines a renamed
name gets its aliases when it is imported, so nothing is imported earlier than it would be without this hook.
"""

import importlib
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from evalwright.compat import aliases
from evalwright.compat.table import RENAMED, WARNING_LISTS

_PREFIX = "evalwright."
# A key of the table that names something in a module. Its part is `.attribute`, `(parameter)` or both.
_KEY = re.compile(r"(?P<module>.+):(?P<name>\w+)(?P<part>.*)")


def present_place(module: str, name: str) -> tuple[str, str]:
    """Today's module and name for a top-level name of a released module. Modules are given without `evalwright.`."""
    new_module, _, new_name = RENAMED.get(f"{module}:{name}", name).rpartition(":")
    return new_module or RENAMED.get(module, module), new_name


def _import(module: str) -> ModuleType:
    return importlib.import_module(_PREFIX + module)


def _star_names(module: ModuleType, released_path: str) -> list[str]:
    """What `from module import *` gives: its public names, and the old ones."""
    public = [name for name in vars(module) if not name.startswith("_")]
    return public + _RENAMED_NAMES.get(released_path, [])


class _MovedModule(ModuleType):
    """The stand-in at a module's old path. Reading, setting or deleting a name reaches the module that has it now."""

    def __getattr__(self, name: str) -> Any:
        old_module = self.__name__.removeprefix(_PREFIX)
        if name == "__all__":
            return _star_names(_import(RENAMED[old_module]), old_module)
        found = getattr(*self._owner_and_name(name))
        position = WARNING_LISTS.get(f"{old_module}:{name}")
        if position is None:
            return found
        from evalwright.compat.warning_lists import with_warning_list

        return with_warning_list(found, position)

    def __setattr__(self, name: str, value: Any) -> None:
        # The import system sets its own names, such as __spec__, on the stand-in itself.
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(*self._owner_and_name(name), value)

    def __delattr__(self, name: str) -> None:
        delattr(*self._owner_and_name(name))

    def _owner_and_name(self, name: str) -> tuple[ModuleType, str]:
        new_module, new_name = present_place(self.__name__.removeprefix(_PREFIX), name)
        return _import(new_module), new_name


class _MovedModuleLoader:
    """Makes the stand-in for a module that has moved."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        new_module = RENAMED[module.__name__.removeprefix(_PREFIX)]
        aliases.deprecate(module.__name__, _PREFIX + new_module)
        _import(new_module)


class _AliasingLoader:
    """Loads a module as usual, and then adds the old names of what it defines."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        name = module.__name__.removeprefix(_PREFIX)
        if name in _RENAMED_NAMES:
            vars(module)["__getattr__"] = partial(_by_old_name, name)
        for owner, old, new in _RENAMED_PARTS.get(name, ()):
            aliases.add(module, owner, old, new)


def _by_old_name(module: str, name: str) -> Any:
    if name == "__all__":
        return _star_names(_import(module), module)
    if name not in _RENAMED_NAMES[module]:
        raise AttributeError(f"module {_PREFIX + module!r} has no attribute {name!r}")
    new_module, new_name = present_place(module, name)
    aliases.deprecate(f"{_PREFIX}{module}.{name}", f"{_PREFIX}{new_module}.{new_name}")
    return getattr(_import(new_module), new_name)


class _Finder:
    """Answers for the modules that the table mentions, and leaves every other import to Python."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        module = name.removeprefix(_PREFIX)
        if module in RENAMED:
            return ModuleSpec(name, _MovedModuleLoader())  # type: ignore[arg-type]
        if module not in _RENAMED_NAMES and module not in _RENAMED_PARTS:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None:
            spec.loader = _AliasingLoader(spec.loader)  # type: ignore[assignment]
        return spec


def _index_table() -> tuple[dict[str, list[str]], dict[str, list[tuple[str, str, str]]]]:
    """The old top-level names by their released module, and the old attributes and parameters by today's module."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    parts = defaultdict(list)
    for key, new in RENAMED.items():
        match = _KEY.fullmatch(key)
        if match is None:
            # The key is a whole module's, which `_Finder` looks up in the table itself.
            continue
        if match["part"]:
            new_module, new_name = present_place(match["module"], match["name"])
            parts[new_module].append((new_name, match["part"], new))
        else:
            names[match["module"]].append(match["name"])
    return dict(names), dict(parts)


_RENAMED_NAMES, _RENAMED_PARTS = _index_table()
_LEFT_OUT_PARTS: dict[str, list[tuple[str, str, str]]] = {}


def leave_out_old_parts() -> None:
    """Give the modules that are imported from now on no old attributes or parameters, which slow every call."""
    _LEFT_OUT_PARTS.update(_RENAMED_PARTS)
    _RENAMED_PARTS.clear()


def restore_old_parts() -> None:
    """Undo `leave_out_old_parts`, also for the modules that have been imported since."""
    while _LEFT_OUT_PARTS:
        name, parts = _LEFT_OUT_PARTS.popitem()
        _RENAMED_PARTS[name] = parts
        if module := sys.modules.get(_PREFIX + name):
            for owner, old, new in parts:
                aliases.add(module, owner, old, new)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
