"""JSONPath, for graders and for the replies of http agents.

Only submodules of `jsonpath` are imported. Another library, jsonpath-python, overwrites that package's __init__.py.
"""

import functools
from typing import Annotated, Any

from pydantic import AfterValidator

from evalwright.core import patterns
from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.host import work_limits

MAX_SELECT_S = 5.0


@functools.cache
def _environment() -> Any:
    """The strict dialect, in which the patterns of match() and search() have a time limit."""
    from jsonpath.env import JSONPathEnvironment
    from jsonpath.function_extensions import Search

    class TimedSearch(Search):
        whole = False

        def __call__(self, value: object, pattern: object) -> bool:
            if not isinstance(value, str) or not isinstance(pattern, str):
                return False
            work_limits.check()
            compiled = self.check_cache(pattern)
            return compiled is not None and patterns.find(compiled, value, whole=self.whole) is not None

    class TimedMatch(TimedSearch):
        whole = True

    environment = JSONPathEnvironment(strict=True)
    environment.function_extensions |= {"search": TimedSearch(thread_safe=True), "match": TimedMatch(thread_safe=True)}
    return environment


@functools.lru_cache(maxsize=256)
def _compile(path: str) -> Any:
    from jsonpath.exceptions import JSONPathError

    rooted_path = path if path.startswith("$") else f"$.{path}"
    try:
        return _environment().compile(rooted_path)
    except (JSONPathError, RecursionError, OverflowError, ValueError) as error:
        raise Refusal(f"{quote(path)} is not a valid JSONPath: {str(error).splitlines()[0]}") from None


def check_path(path: str) -> str:
    """The path, if it is valid."""
    _compile(path)
    return path


JsonPathText = Annotated[str, AfterValidator(check_path)]
"""A valid JSONPath. The leading `$.` may be left out."""


def select(path: str, document: Any) -> tuple[bool, Any]:
    """Whether the path matched, and the one value, or the list of them if the path can match several."""
    query = _compile(path)
    matches = _matches(query, document)
    if not query.singular_query():
        return bool(matches), matches
    return (True, matches[0]) if matches else (False, None)


def _matches(query: Any, document: Any) -> list[Any]:
    if isinstance(document, str):
        # The library would read a string as JSON a second time. Only `$` itself can match one.
        return [] if query.segments else [document]
    with work_limits.processor_time_limit(MAX_SELECT_S, "the JSONPath"):
        return [match.obj for match in work_limits.checked(query.finditer(document))]
