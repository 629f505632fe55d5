"""Claude Code on OpenRouter. It knows nothing of providers, and prices every model at Anthropic's rates."""

from collections.abc import Mapping
from dataclasses import dataclass

from evalwright.agents.base import Attempt
from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.calls.routing import Pins
from evalwright.core.errors import Refusal
from evalwright.host.routers import Account
from evalwright.models.costs import price_call
from evalwright.models.prices import Price
from evalwright.openrouter import pins as pinning

_UNSENT_PINS = (
    "Claude Code cannot send pins, so any provider may serve it, and the pins are only audited. "
    "With capture: true, the gateway adds them to its calls."
)
_WRONG_BUDGET = (
    "Claude Code counts max_budget_usd at Anthropic's prices, which are not OpenRouter's. run_key caps the real cost."
)


@dataclass(frozen=True)
class RoutedCalls:
    """Marks and prices the calls in Claude Code's stream as calls through OpenRouter."""

    pins: Pins
    slugs: pinning.Slugs
    spec_price: Price | None

    @classmethod
    async def of(
        cls, trial: Attempt, account: Account, preferences: Mapping[str, object], price: Price | None
    ) -> "RoutedCalls":
        pins = pinning.read_pins(preferences)
        with trial.excusing():
            return cls(pins, await pinning.slugs_for(pins, account, trial.resources), price)

    def route(self, call: ModelCall) -> None:
        pinning.note_routing(call, self.pins, self.slugs)

    def price(self, call: ModelCall, *, model: str | None) -> None:
        price_call(call, model=f"openrouter/{call.model or model}", price=self.spec_price)


def with_run_key(env: Mapping[str, str], account: Account, run_key: Account) -> dict[str, str]:
    """An environment in which the run's key has taken the place of the one that Claude Code was given, of any shape."""
    if account.url != run_key.url:
        raise Refusal("the run's key was made at another address than the one that Claude Code calls")
    replaced = {name: run_key.key for name, value in env.items() if account.key and value.strip() == account.key}
    return {**env, **replaced, "ANTHROPIC_AUTH_TOKEN": run_key.key}


def caveats(*, has_unsent_pins: bool, has_budget: bool) -> tuple[str, ...]:
    """What a preflight should warn of."""
    return tuple(text for text, applies in ((_UNSENT_PINS, has_unsent_pins), (_WRONG_BUDGET, has_budget)) if applies)
