"""Running the example in a class's docstring, so that it cannot go stale."""

import inspect
import re
import textwrap


def example_class(base, name):
    """The class of this name that the first indented block of `base`'s docstring defines."""
    block = re.search(r"\n\n( {4}.*\n(?: {4}.*\n|\n)*)", inspect.getdoc(base))[1]
    namespace = {"__name__": __name__}
    exec(textwrap.dedent(block), namespace)
    return namespace[name]
