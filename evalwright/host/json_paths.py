"""JSONPath, for graders and for the replies of http agents."""

import functools
from typing import Annotated, Any

from pydantic import AfterValidator

from evalwright.core.errors import Refusal
from evalwright.core.text import quote


@functools.lru_cache(maxsize=256)
def _compile(path: str) -> Any:
    import jsonpath

    try:
        return jsonpath.compile(path if path.startswith("$") else f"$.{path}", strict=True)
    except (jsonpath.JSONPathError, RecursionError, OverflowError, ValueError) as error:
        raise Refusal(f"{quote(path)} is not a valid JSONPath: {str(error).splitlines()[0]}") from None


def _check(path: str) -> str:
    _compile(path)
    return path


JsonPathText = Annotated[str, AfterValidator(_check)]


def select(path: str, document: Any) -> tuple[bool, Any]:
    """Whether the path matched, and the one value, or the list of them if the path can match several."""
    query = _compile(path)
    # The library would read a string as JSON a second time.
    if isinstance(document, str) and not query.segments:
        return True, document
    found = [] if isinstance(document, str) else query.findall(document)
    if query.singular_query():
        return bool(found), found[0] if found else None
    return bool(found), found
