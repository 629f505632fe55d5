"""Sandboxed Jinja templates. A value is inserted as text and never rendered a second time."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.host import work_limits

if TYPE_CHECKING:
    from jinja2 import Environment, Template

_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
MAX_RENDER_S = 1.0
_MAX_FACTOR = 1_000_000
_MAX_REPEATED_CHARS = 100_000_000
_TIMED_LOOP = "timed loop"
"""The filter that each loop's items are put through. No template can write this name."""
_HANDLES_MISSING = re.compile(r"\b(default|d|defined|undefined)\b")
"""The filters and tests with which a template may use a variable that is meant to be missing."""


class RenderError(Refusal):
    """A template cannot be rendered with the given values. What follows `PROBLEM` in the message may quote them."""

    PROBLEM = "the template cannot be rendered"


@functools.cache
def _environment() -> "Environment":
    """The one Jinja environment. It is built on first use, so that Jinja is imported only where it is needed."""
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from jinja2.utils import generate_lorem_ipsum

    class BoundedEnvironment(ImmutableSandboxedEnvironment):
        """Refuses the arithmetic with which a short template could use up the memory, and times every call."""

        intercepted_binops = frozenset(("*", "**"))

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            too_large = any(isinstance(factor, int) and factor > _MAX_FACTOR for factor in (left, right))
            if operator == "**" or too_large:
                raise OverflowError(f"** and factors above {_MAX_FACTOR:,} are not allowed")
            if _repeated_chars(left, right) > _MAX_REPEATED_CHARS:
                raise OverflowError(f"* would give more than {_MAX_REPEATED_CHARS:,} characters")
            return super().call_binop(context, operator, left, right)

        def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            work_limits.check()
            return super().call(context, function, *args, **kwargs)

        def getitem(self, obj: Any, argument: Any) -> Any:
            # Jinja would fall back on an attribute, so a missing key named `items` would give the method.
            if isinstance(obj, dict) and isinstance(argument, str) and argument not in obj:
                return self.undefined(obj=obj, name=argument)
            return super().getitem(obj, argument)

    def finalize(value: Any) -> Any:
        return value if isinstance(value, Undefined) else jsontext.as_text(value)

    def lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
        if n * max > _MAX_FACTOR // 10:
            raise OverflowError(f"lipsum gives at most {_MAX_FACTOR // 10:,} words")
        return generate_lorem_ipsum(n, html, min, max)

    environment = BoundedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, finalize=finalize)
    environment.filters[_TIMED_LOOP] = work_limits.checked
    environment.globals["lipsum"] = lipsum
    return environment


def _repeated_chars(left: Any, right: Any) -> int:
    """About how long the product of a text or a list and a number would be. 0 for any other product."""
    times, repeated = (left, right) if isinstance(left, int) else (right, left)
    is_repetition = isinstance(times, int) and isinstance(repeated, str | list | tuple)
    return times * len(str(repeated)) if is_repetition else 0


def _template(source: str) -> "Template":
    """A compiled template, in which `order.items` is the value of that key, and only `order.items()` is the method."""
    from jinja2 import nodes
    from jinja2.visitor import NodeTransformer

    tree = _environment().parse(source)
    called = {id(call.node) for call in tree.find_all(nodes.Call)}

    class KeysFirst(NodeTransformer):
        def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
            self.generic_visit(node)
            if id(node) in called:
                return node
            return nodes.Getitem(node.node, nodes.Const(node.attr), node.ctx, lineno=node.lineno)

    KeysFirst().visit(tree)
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, _TIMED_LOOP, [], [], None, None, lineno=loop.lineno)
    tree.set_environment(_environment())
    return _environment().from_string(tree)


@functools.lru_cache(maxsize=256)
def _compile(source: str, *, keep_type: bool) -> Callable[[Mapping[str, Any]], Any]:
    """A function that renders a template. With `keep_type`, a single {{ expression }} gives its value, not text."""
    if not _has_markup(source):
        return lambda _: source
    from jinja2 import TemplateSyntaxError

    expression = _ONE_EXPRESSION.fullmatch(source) if keep_type else None
    try:
        if expression:
            # A list is rendered as JSON, so the value's type survives in a list of one.
            as_json = _template("{{ [" + expression[1] + "] }}")
            return lambda variables: jsontext.loads(as_json.render(variables))[0]
        return _template(source).render
    except TemplateSyntaxError as error:
        raise Refusal(f"template error on line {error.lineno}: {error.message}") from None
    except RecursionError:
        raise Refusal("the template is nested too deeply") from None


def check(template: Any) -> None:
    """Refuse a syntax error in a template, or in any string inside a JSON value."""
    _map_strings(template, lambda source: _compile(source, keep_type=False))


def check_names(template: Any, known: Collection[str]) -> None:
    """Refuse a template that cannot be rendered with variables of these names, whatever their values."""

    def check_one(source: str) -> None:
        if _HANDLES_MISSING.search(source):
            return
        if undefined := _names_in(source) - set(known):
            name = next(iter(undefined))
            raise Refusal(f"the template uses {name!r}, which is undefined. It can use {', '.join(sorted(known))}.")

    _map_strings(template, check_one)


def names(template: Any) -> set[str]:
    """The variables that a template uses, or that the strings inside a JSON value do."""
    return {name for source in strings(template) for name in _names_in(source)}


def strings(template: Any) -> list[str]:
    """The template itself, or all the strings inside a JSON value."""
    found: list[str] = []
    _map_strings(template, found.append)
    return found


@functools.lru_cache(maxsize=256)
def _names_in(source: str) -> frozenset[str]:
    if not _has_markup(source):
        return frozenset()
    from jinja2 import meta

    return frozenset(meta.find_undeclared_variables(_environment().parse(source)))


def _has_markup(source: str) -> bool:
    return "{{" in source or "{%" in source


def render(source: str, variables: Mapping[str, Any]) -> str:
    return str(_render(source, variables, keep_type=False))


def render_json(template: Any, variables: Mapping[str, Any]) -> Any:
    """Render each string in a JSON value. One that is a single {{ expression }} keeps its type."""
    return _map_strings(template, lambda source: _render(source, variables, keep_type=True))


def _render(source: str, variables: Mapping[str, Any], *, keep_type: bool) -> Any:
    try:
        render_with = _compile(source, keep_type=keep_type)
        with work_limits.processor_time_limit(MAX_RENDER_S, "it"):
            return render_with(variables)
    except Exception as error:
        if keep_type:
            # Rendering it as text fails with a better message, which names a missing variable.
            _render(source, variables, keep_type=False)
        raise RenderError(f"{RenderError.PROBLEM}: {error}. It can use {', '.join(variables)}.") from None


def _map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of a JSON value with `change` applied to each string in it. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
