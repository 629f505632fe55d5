"""What the graders and agents of plugins share, whether or not their package is installed."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import dumps
from evalwright.host import secrets, trust
from evalwright.host.checkout import Checkout
from evalwright.host.plugins import packages
from evalwright.host.programs import Runnable

RELEASE_KEY = "plugin"
"""Where a stored spec has the release of its plugin, which so becomes part of its hash."""


def without_release(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A stored spec as its author wrote it."""
    return {key: value for key, value in spec.items() if key != RELEASE_KEY}


# The registry lays this over a plugin's own class, so that the class cannot leave any of it out.
class PluginPart(Runnable):
    _plugin: ClassVar[packages.Plugin]
    _release: ClassVar[str]
    _options: ClassVar[set[str]]
    """The fields that the plugin declares."""

    def stored(self) -> dict[str, Any]:
        # The next release may have other defaults, so an option that was given is kept even if it equals this one's.
        given = self.model_dump(mode="json", include=self._options, exclude_unset=True)
        return super().stored() | given | {RELEASE_KEY: self._release}

    def check_allowed(self) -> None:
        if not self.is_safe_over_http and not trust.allows_processes():
            raise Refusal(
                f"the plugin {self._plugin.package} runs its own code on the server, "
                "which its operator has not allowed (--allow-processes)"
            )
        trust.check_variables(self.secret_names())
        super().check_allowed()

    def check_ready(self, checkout: Checkout) -> None:
        installed = packages.installed_release(self._plugin.package, self._plugin.top_module)
        if installed != self._release:
            raise Refusal(
                f"this process has imported the plugin {self._release}, which has since been "
                f"{f'replaced by {installed}' if installed else 'removed'}. Restart Evalwright."
            )
        super().check_ready(checkout)


# Stands for a stored spec whose release of its plugin is not installed. It can be read, and refuses to run.
class AbsentPart(Runnable):
    _spec: dict[str, Any] = PrivateAttr()
    _why: str = PrivateAttr()

    @classmethod
    def of(cls, spec: dict[str, Any], why: str) -> Self:
        part = cls.parse({key: value for key, value in spec.items() if key in cls.model_fields})
        part._spec = spec
        part._why = why
        return part

    def stored(self) -> dict[str, Any]:
        return dict(self._spec)

    def secret_names(self) -> list[str]:
        return secrets.references(dumps(self._spec))

    def check_allowed(self) -> None:
        raise Refusal(self._why)

    def check_ready(self, checkout: Checkout) -> None:
        raise Refusal(self._why)
