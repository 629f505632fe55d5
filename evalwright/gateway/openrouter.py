"""An app's calls to OpenRouter: adding the run's key, and noting who served each."""

from dataclasses import dataclass, replace

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.calls.routing import Pins
from evalwright.formats.fields import object_of
from evalwright.gateway.exchanges import Request
from evalwright.gateway.forwarding import credentials
from evalwright.host.resources import Resources
from evalwright.host.routers import METADATA_HEADER, Account
from evalwright.models.calls import AgentFault
from evalwright.openrouter import pins as pinning


@dataclass(frozen=True)
class RoutedRequest:
    """A request to OpenRouter as it is sent, and what the verdict on its reply needs."""

    request: Request
    pins: Pins
    slugs: pinning.Slugs

    @classmethod
    async def of(cls, request: Request, address: str, resources: Resources) -> "RoutedRequest":
        """`address` is that of the API which the request is for."""
        headers = METADATA_HEADER | request.headers
        if run_key := resources.run_key:
            if run_key.url != address:
                raise AgentFault("setup", "the run's key was made at another address than the one that the app calls")
            headers.pop("x-api-key", None)
            headers["authorization"] = f"Bearer {run_key.key}"
        sent = replace(request, headers=headers)
        pins = pinning.read_pins(object_of(request.body.get("provider")))
        account = Account(address, next(iter(credentials(sent)), ""))
        return cls(sent, pins, await pinning.slugs_for(pins, account, resources))

    def note(self, call: ModelCall) -> None:
        pinning.note_routing(call, self.pins, self.slugs)
