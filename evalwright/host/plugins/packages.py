"""The installed packages that have plugins: finding them, importing them, and telling their releases apart."""

import contextlib
import functools
import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from evalwright.compat import hooks
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest_bytes
from evalwright.core.text import clip

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_EDIT_HASH_CHARS = 8
_ERROR_CHARS = 500


class Plugin(NamedTuple):
    """One entry point of an installed package."""

    package: str
    entry_point: "EntryPoint"

    @property
    def top_module(self) -> str:
        return self.entry_point.module.partition(".")[0]


@functools.cache
def find(group: str) -> dict[str, list[Plugin]]:
    """The plugins of an entry-point group by name, without importing any. Several packages may claim one name."""
    from importlib import metadata

    found = defaultdict(list)
    for entry_point in metadata.entry_points(group=group):
        assert entry_point.dist is not None
        package = re.sub(r"[-_.]+", "-", entry_point.dist.name).lower()
        found[entry_point.name].append(Plugin(package, entry_point))
    return dict(sorted(found.items()))


def load(plugin: Plugin) -> Any:
    """Import a plugin, and return what its entry point names."""
    # The command leaves these out for speed, but a plugin may have been written for an earlier release.
    hooks.restore_old_parts()
    try:
        # Standard output is for replies.
        with contextlib.redirect_stdout(sys.stderr):
            return plugin.entry_point.load()
    except (Exception, SystemExit) as error:
        raise Refusal(f"importing {plugin.entry_point.value} raised {describe_error(error)}") from None


def describe_error(error: BaseException) -> str:
    return clip(f"{type(error).__name__}: {error}", _ERROR_CHARS)


@functools.cache
def imported_release(package: str, top_module: str) -> str | None:
    """The release whose code this process runs. The first call is made as the package is imported."""
    return installed_release(package, top_module)


def installed_release(package: str, top_module: str) -> str | None:
    """The release that is on disk now, such as "acme==1.2.0", or None if there is none.

    An editable install changes without a new version, so its release also has a hash of its Python files.
    """
    from importlib import metadata

    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return None
    release = f"{package}=={distribution.version}"
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return f"{release}+edit.{_hash_of_code(top_module)}"
    return release


def _hash_of_code(top_module: str) -> str:
    module = sys.modules[top_module]
    if hasattr(module, "__path__"):
        files = [file for folder in module.__path__ for file in sorted(Path(folder).rglob("*.py"))]
    else:
        files = [Path(str(module.__file__))]
    code = b"\0".join(file.read_bytes() for file in files if file.is_file())
    return digest_bytes(code)[:_EDIT_HASH_CHARS]
