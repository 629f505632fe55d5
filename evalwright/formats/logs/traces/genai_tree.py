"""The spans of one GenAI trace as a tree, and its usage with each model call counted once."""

from typing import NamedTuple

from evalwright.core.calls.model_calls import ModelCall, Tokens
from evalwright.core.errors import Refusal
from evalwright.formats.logs.traces.genai_spans import GenAiSpan

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")


class _Call(NamedTuple):
    usage: ModelCall
    is_auxiliary: bool
    """Whether a tool or a search made the call."""


class SpanTree:
    """Says which spans are above and below which. A span whose parent is missing counts as a root."""

    def __init__(self, steps: list[GenAiSpan], *, max_depth: int) -> None:
        self.steps = sorted(steps, key=lambda step: (step.span.start_ns, -step.span.end_ns))
        """In order of their start, with a parent before a child that starts with it."""
        self._max_depth = max_depth
        self._by_id = {step.span.id: step for step in steps}
        self._ancestors = {step.span.id: self._find_ancestors(step) for step in steps}
        self._children: dict[str | None, list[GenAiSpan]] = {}
        for step in self.steps:
            parent_id = step.span.parent if step.span.parent in self._by_id else None
            self._children.setdefault(parent_id, []).append(step)

    def _find_ancestors(self, step: GenAiSpan) -> list[GenAiSpan]:
        ancestors: list[GenAiSpan] = []
        while parent := self._by_id.get(step.span.parent):
            ancestors.append(parent)
            if len(ancestors) > self._max_depth:
                raise Refusal(f"its spans are their own parents, or nest more than {self._max_depth} deep")
            step = parent
        return ancestors

    def ancestors(self, step: GenAiSpan) -> list[GenAiSpan]:
        """The spans above one, nearest first."""
        return self._ancestors[step.span.id]

    def is_below(self, step: GenAiSpan, ancestor: GenAiSpan) -> bool:
        return any(parent is ancestor for parent in self.ancestors(step))

    def enclosing_tool(self, step: GenAiSpan) -> GenAiSpan | None:
        return next((parent for parent in self.ancestors(step) if parent.is_tool), None)

    def usages(self) -> list[ModelCall]:
        """The model calls in the trace that are charged."""
        return [call.usage for call in self._calls_below(None)]

    def rejected_calls(self) -> list[ModelCall]:
        """The model calls that ended in an error and used nothing."""
        failed = [step for step in self.steps if step.span.error and step.operation in _MODEL_OPERATIONS]
        return [step.call() for step in failed if step.usage() is None and step.span.id not in self._children]

    def _calls_below(self, parent_id: str | None) -> list[_Call]:
        calls = []
        for child in self._children.get(parent_id, ()):
            calls += self._calls(child)
        return calls

    def _calls(self, step: GenAiSpan) -> list[_Call]:
        """The model calls of a span and of all below it."""
        below = self._calls_below(step.span.id)
        usage = step.usage()
        is_auxiliary = step.is_tool or step.is_search
        if usage is None:
            is_model_call = step.operation in _MODEL_OPERATIONS or step.has_messages
            if is_model_call and not below and not step.span.error:
                return [_Call(step.call(), is_auxiliary)]
            return [_Call(call.usage, call.is_auxiliary or is_auxiliary) for call in below]
        # An agent's span sums up the calls below it. A model call repeats only the same call, traced twice.
        sums_all = step.is_agent or is_auxiliary
        included = [call.usage for call in below if sums_all or not call.is_auxiliary]
        separate = [call for call in below if not sums_all and call.is_auxiliary]
        return [_Call(item, is_auxiliary) for item in _counted_once(usage, included)] + separate


def _counted_once(parent: ModelCall, children: list[ModelCall]) -> list[ModelCall]:
    """The children's usage, and whatever the parent counts beyond them."""
    model = parent.model or _only_model(children)
    measured = [call for call in children if call.tokens.prompt is not None or call.cost_usd is not None]
    if not measured:
        return [parent.model_copy(update={"model": model})]

    def beyond(count: str) -> int:
        return (getattr(parent.tokens, count) or 0) - sum(getattr(call.tokens, count) or 0 for call in measured)

    if beyond("prompt") < 0 or beyond("completion") < 0:
        return children
    if parent.cost_usd is not None and any(call.cost_usd is None for call in children):
        # The parent covers its children, and only it knows the cost.
        return [parent]
    if not beyond("prompt") and not beyond("completion"):
        return children
    left = Tokens(**{count: max(0, beyond(count)) for count in Tokens.model_fields})
    extra = ModelCall(model=model, is_total=True, tokens=left)
    if parent.cost_usd is not None:
        extra.cost_usd = max(0, parent.cost_usd - sum(call.cost_usd or 0 for call in measured))
        extra.cost_source = "billed"
    return [*measured, extra]


def _only_model(usages: list[ModelCall]) -> str | None:
    return usages[0].model if len({usage.model for usage in usages}) == 1 else None
