"""Path patterns are saved in specs, so they keep their meaning where it differs from git's."""

import time

import pytest

from evalwright.core.files.paths import covered


@pytest.mark.parametrize(
    ("pattern", "path", "is_covered"),
    [
        ("./x", "x/y", True),
        ("./x", "a/x", False),
        ("a/*", "a/b/c", True),
        ("a/*", "a", False),
        ("a/**", "a", True),
        ("**", "a/b", True),
        ("[a-c]", "x/b", True),
        ("[z-a]", "b", False),
        ("[^a]", "b", False),
        ("a[!x]b", "a/b", False),
        ("!a", "!a", True),
        ("#a", "#a", True),
        ("a ", "a ", True),
        ("a ", "a", False),
        ("a\\b", "a\\b", True),
        ("a\\", "a\\", True),
        ("a", "a\n", False),
        ("b", "x\ny/b", True),
    ],
)
def test_what_a_pattern_covers(pattern, path, is_covered):
    assert covered(path, [pattern]) == is_covered


@pytest.mark.parametrize(("pattern", "path"), [("*a" * 100 + "*b", "a" * 255), ("**/a/" * 100 + "b", "a/" * 490 + "c")])
def test_many_wildcards_do_not_backtrack(pattern, path):
    started = time.process_time()
    assert not covered(path, [pattern])
    assert time.process_time() - started < 2
