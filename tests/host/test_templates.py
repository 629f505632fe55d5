"""Templates."""

import pytest

from evalwright.core.errors import Refusal
from evalwright.host import templates


@pytest.mark.parametrize("key", [name for name in dir(dict) if not name.startswith("_")])
def test_a_key_named_like_a_method_gives_its_value(key):
    variables = {"order": {key: ["pen"]}, "orders": [{"first": {key: 2}}], "empty": {}}

    assert templates.render_json(f"{{{{ order.{key} }}}}", variables) == ["pen"]
    assert templates.render(f"{{% for x in order.{key} %}}{{{{ x }}}}{{% endfor %}}", variables) == "pen"
    assert templates.render(f"{{{{ orders[0].first.{key} + 1 }}}}", variables) == "3"
    assert templates.render(f"{{{{ empty.{key} | default('none') }}}}", variables) == "none"
    with pytest.raises(Refusal, match=f"no attribute '{key}'"):
        templates.render(f"{{{{ empty.{key} }}}}", variables)


def test_methods_can_still_be_called():
    source = "{% for key, value in order.items() %}{{ loop.index }} {{ key.upper() }} {{ value }}{% endfor %}"
    assert templates.render(source, {"order": {"items": 2}}) == "1 ITEMS 2"


@pytest.mark.parametrize("source", ["{{ input.__class__ }}", "{{ order.__class__ }}", "{{ order.clear() }}"])
def test_the_sandbox_holds(source):
    with pytest.raises(Refusal):
        templates.render(source, {"input": "hi", "order": {}})


def test_the_names_that_a_template_uses():
    template = {"a": ["{{ order.items }}", "{input}"], "b": "{% for x in rows %}{{ x }}{% endfor %}", "c": None}
    assert templates.names(template) == {"order", "rows"}


def test_a_timed_loop_keeps_its_length_its_condition_and_its_else():
    source = "{% for x in xs if x %}{{ loop.index }}/{{ loop.length }}{{ ',' if not loop.last }}{% else %}-{% endfor %}"
    assert [templates.render(source, {"xs": xs}) for xs in ([1, 0, 2], [])] == ["1/2,2/2", "-"]
    with pytest.raises(Refusal, match="'xs' is undefined"):
        templates.render(source, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "limit of 1 s"),
        ("{% for a in xs %}{% for b in xs if b %}{% endfor %}{% endfor %}", "limit of 1 s"),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n else '' }}{% endmacro %}{{ f(50) }}", "limit of 1 s"),
        ("{{ 'a' * 999999 * 999999 }}", "would give more than"),
        ("{{ [xs] * 99999 }}", "would give more than"),
        ("{{ lipsum(999999) }}", "gives at most"),
    ],
)
def test_a_template_that_would_run_for_hours_is_refused(source, problem):
    with pytest.raises(Refusal, match=problem):
        templates.render(source, {"xs": [0] * 100_000})
