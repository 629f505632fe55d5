"""Sandboxed Jinja templates. A value is inserted as text and never rendered a second time."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal

if TYPE_CHECKING:
    from jinja2 import Environment

_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
_MAX_REPEAT = 1_000_000


@functools.cache
def _environment() -> "Environment":
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Bounded(ImmutableSandboxedEnvironment):
        intercepted_binops = frozenset(("*", "**"))

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            if operator == "**" or any(isinstance(n, int) and n > _MAX_REPEAT for n in (left, right)):
                raise OverflowError(f"** and factors above {_MAX_REPEAT:,} are not allowed")
            return super().call_binop(context, operator, left, right)

    def finalize(value: Any) -> Any:
        return value if isinstance(value, Undefined) else jsontext.as_text(value)

    return Bounded(undefined=StrictUndefined, keep_trailing_newline=True, finalize=finalize)


@functools.lru_cache(maxsize=256)
def _compile(source: str, native: bool) -> Callable[[Mapping[str, Any]], Any]:
    if not any(mark in source for mark in ("{{", "{%")):
        return lambda _: source
    from jinja2 import TemplateSyntaxError

    try:
        if native and (match := _ONE_EXPRESSION.fullmatch(source)):
            as_json = _environment().from_string(f"{{{{ [{match[1]}] }}}}")
            return lambda variables: jsontext.loads(as_json.render(variables))[0]
        return _environment().from_string(source).render
    except TemplateSyntaxError as error:
        raise Refusal(f"template error on line {error.lineno}: {error.message}") from None
    except RecursionError:
        raise Refusal("the template is nested too deeply") from None


def check(template: Any) -> None:
    """Refuse a syntax error in a template, or in any string inside a JSON value."""
    _each_string(template, lambda source: _compile(source, False))


def check_names(template: Any, known: Collection[str]) -> None:
    """Refuse a template that cannot be rendered with variables of these names, whatever their values."""
    from jinja2 import meta

    def check_one(source: str) -> None:
        # A name beside `default` or `defined` may be meant to be missing.
        if not re.search(r"\b(default|d|defined|undefined)\b", source):
            for name in meta.find_undeclared_variables(_environment().parse(source)) - set(known):
                raise Refusal(f"the template uses {name!r}, which is undefined. It can use {', '.join(sorted(known))}.")

    _each_string(template, check_one)


def render(source: str, variables: Mapping[str, Any]) -> str:
    return str(_render(source, variables, native=False))


def render_json(template: Any, variables: Mapping[str, Any]) -> Any:
    """Render each string in a JSON value. One that is a single {{ expression }} keeps its type."""
    return _each_string(template, lambda source: _render(source, variables, native=True))


def _render(source: str, variables: Mapping[str, Any], *, native: bool) -> Any:
    try:
        return _compile(source, native)(variables)
    except Exception as error:
        if native:
            # As text, a missing variable is reported by its name.
            _render(source, variables, native=False)
        raise Refusal(f"the template cannot be rendered: {error}. It can use {', '.join(variables)}.") from None


def _each_string(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _each_string(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
