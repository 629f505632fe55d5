"""evalwright.yaml: extending, loading, running and writing back."""

import json
from xml.etree import ElementTree

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ECHO, cli, counts, forked

from evalwright.formats import config_files
from evalwright.formats.readers import yaml_file
from evalwright.tools.library.config_schema import published_schema

BASE = """
    agents:
      - {name: chain, kind: flow, steps: [{name: only, agent: bot}]}
      - {name: bot, kind: python, target: "bot:answer", sources: [bot.py], env: {A: one, B: two}}
    graders:
      - {name: exact, type: equals}
    suites:
      - name: main
        type: regression
        tests:
          - {name: plain, input: no, expected: no, graders: [{use: exact}]}
          - {name: version, input: 1.10, expected: 1.10, graders: [{use: exact}]}
        imports: [{path: more.jsonl, graders: [{type: contains}]}]
    links: {bot: [main]}
    matrices:
      - {name: twice, agent: bot, repetitions: 2, gates: [release]}
    gates:
      - {name: release, min_pass_rate: 0.90}
      - {name: huge, min_tests: 100}
"""


@pytest.fixture
def project(user):
    user.write("bot.py", ECHO)
    user.write_lines("more.jsonl", [{"name": "a", "input": "abc", "expected": "b"}])
    user.write("evalwright.yaml", BASE)
    return user.root


async def test_a_config_loads_once_and_its_matrix_runs(user, project):
    assert (await user.load_config(dry_run=True))["changed"] and not (await user.list_tests())["total"]

    first, second = await user.load_config(), await user.load_config()

    assert "agent chain@1" in first["changed"] and first["tests"]["created"] == 3
    assert (second["changed"], second["tests"]["unchanged"]) == ([], 3)
    assert counts(await user.start_run(preset="twice", wait_s=60)) == {"passed": 6}
    assert counts(await user.start_run(preset="twice", agent="chain", seeds=[1], tests=["plain"], wait_s=60)) == {
        "passed": 1
    }
    assert (await user.describe(topic="version"))["spec"]["expected"] == "1.10"
    jsonschema.validate(yaml_file.load(BASE.replace("0.90", "0.9")), published_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"agents": [{"name": "a", "kind": "python", "taget": "x"}]}, published_schema())


async def test_extends_merges_maps_and_named_lists_and_names_the_sources(user, project):
    child = """
        extends: ../evalwright.yaml
        agents:
          - {name: bot, env: {B: three}, sources: [more.jsonl]}
          - {name: m, kind: model, model: openai/x, params: {temperature: 0.70, stop: ["1.0"]}}
        suites:
          - name: main
            tests: [{name: plain, expected: yes}, {name: extra, input: x}]
        gates: !replace
          - {name: release, max_errors: 0}
    """
    user.write("ci/child.yaml", child)

    await user.load_config(path="ci/child.yaml")

    bot = (await user.describe(topic="bot"))["spec"]
    assert (bot["env"], bot["sources"]) == ({"A": "one", "B": "three"}, ["more.jsonl"])
    assert (await user.describe(topic="m"))["spec"]["params"] == {"temperature": 0.7, "stop": ["1.0"]}
    assert (await user.describe(topic="plain"))["spec"]["expected"] == "yes"
    assert (await user.list_tests(suite="main"))["total"] == 4
    assert (await user.describe(topic="release"))["spec"] == {"max_errors": 0}
    shown = cli(project, "config", "ci/child.yaml").stdout
    assert "# from evalwright.yaml, ci/child.yaml\n  - name: bot" in shown
    assert "gates:\n  # from ci/child.yaml\n" in shown and "huge" not in shown

    assert "lost 1 test" in (await user.load_config())["warnings"][0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("extends: other.yaml", "circle: bad.yaml -> other.yaml -> bad.yaml"),
        ("extends: ../outside.yaml", "outside the project root"),
        ("agent: []", "Did you mean 'agents'"),
        ("agents: [{kind: http}]", "agents[0] needs a name"),
        ("gates: [{name: a, min_tests: 1}, {name: a}]", "given twice"),
        ("extends: evalwright.yaml\nlinks: {bot: [mian]}", "links: bot: no suite"),
        (
            "extends: evalwright.yaml\nmatrices: [{name: twice, gates: [gone]}]",
            "bad.yaml: line 2: matrices: twice: the file has no gate",
        ),
        ("extends: evalwright.yaml\ntests: [{name: plain, input: x}]", "spelled out twice"),
        ("agents:\n  - name: a\n   kind: x", "line 3"),
    ],
)
async def test_a_bad_config_names_its_fault_and_stores_nothing(text, said, user, project):
    user.write("bad.yaml", text)
    user.write("other.yaml", "extends: bad.yaml")

    assert said in await user.refused("load_config", path="bad.yaml")
    assert (await user.list_definitions(kind="agent"))["total"] == 0


async def test_what_is_written_back_loads_as_the_same_in_an_empty_store(user, project):
    await user.load_config()
    await user.save_tests(tests=[{"name": "lone", "input": "two\n  lines\n", "vars": {"n": 1e-7, "t": "007"}}])
    await user.link_tests(agent="chain", tests=["lone"])
    await user.save_tests(tests=[{"name": "hidden", "input": "zebra", "holdout": True}], suite="main")
    assert "overwrite" in await user.refused("export", format="yaml", path="evalwright.yaml")

    written = await user.export(format="yaml", path="back.yaml")

    assert "zebra" not in (project / "back.yaml").read_text() and "1 held-out test" in written["warnings"][0]
    again = await user.load_config(path="back.yaml")
    assert (again["changed"], again["tests"]) == ([], {"created": 0, "updated": 0, "unchanged": 4})
    async with forked(project, arguments=["--db", "fresh.db"]) as fresh:
        await fresh.load_config(path="back.yaml")
        await fresh.export(format="yaml", path="twice.yaml")
    assert (project / "twice.yaml").read_text() == (project / "back.yaml").read_text()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**18), 10**18) | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=12) | st.text("a1.e-: #\n", max_size=8)
    | st.sampled_from(["no", "null", "~", "<<", "True", "1.50", "+1", "x " * 99]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)  # fmt: skip


@given(VALUES)
def test_any_value_reads_back_as_it_was_written(value):
    document = {"tests": [{"name": "t", "expected": value, "arguments": {"inside": value}}]}
    assert json.dumps(yaml_file.load(config_files.dump(document))) == json.dumps(document)


def test_init_gives_a_starter_that_passes_and_run_exits_by_its_gate(root):
    assert cli(root, "init").returncode == 0
    assert "exists already" in cli(root, "init").stderr
    passing = cli(root, "run")
    assert passing.returncode == 0 and "verdict: pass" in passing.stdout, passing.stderr

    agent = root / "evals" / "agent.py"
    agent.write_text(agent.read_text().replace("30 days", "a month"))
    failing = cli(root, "run", "--report", "out/r.md", "--report", "out/r.xml", "--json")

    assert (failing.returncode, json.loads(failing.stdout)["results"][0]["gates"][0]["verdict"]) == (1, "fail")
    assert "**Gate `release`: fail.**" in (root / "out" / "r.md").read_text()
    assert len(ElementTree.parse(root / "out" / "r.xml").findall(".//failure")) == 1


@pytest.mark.slow
def test_a_report_replaces_only_an_earlier_report(root):
    cli(root, "init")
    names = [f"r.{suffix}" for suffix in ("html", "md", "xml", "csv", "jsonl")]
    for name in names:
        (root / name).write_text("## Mine")
        assert "not a report of ours" in cli(root, "run", "--report", name).stderr
        assert (root / name).read_text() == "## Mine"
        (root / name).unlink()
    for title in ([], ["--title", "Nightly"], []):
        assert cli(root, "run", *title, *(f"--report={name}" for name in names)).returncode == 0


async def test_run_checks_everything_first_and_wants_evidence(user, project):
    for words in (["--gate", "relase"], ["twice", "nobody"], ["--report", "r.pdf"], ["--report", "../r.md"]):
        assert cli(project, "run", *words).returncode == 2
    assert (await user.list_runs())["total"] == 0
    user.write("drop.yaml", "extends: evalwright.yaml\ngates: [{name: release, max_drop: 0.01}]")

    assert cli(project, "run", "--config", "drop.yaml").returncode == 3


async def test_a_childs_bare_names_add_to_a_suite_and_a_new_type_starts_afresh(user, project):
    user.write_lines("other.jsonl", [{"name": "b", "input": "b"}])
    user.write("mid.yaml", "extends: evalwright.yaml\ngraders: [{name: exact, negate: true}]")
    child = """
        extends: mid.yaml
        graders: [{name: exact, type: regex}]
        tests: [{name: number, input: 42}, {name: hidden, input: zebra, holdout: yes}]
        suites: [{name: main, tests: [number], imports: [other.jsonl]}]
        links: {chain: main}
    """
    user.write("child.yaml", child)

    await user.load_config(path="child.yaml")

    assert (await user.list_tests(suite="main"))["total"] == 5
    assert (await user.describe(topic="exact"))["spec"] == {"type": "regex"}
    shown = cli(project, "config", "child.yaml")
    assert (shown.returncode, "zebra" in shown.stdout) == (0, False)
    user.write("child.yaml", "agents: [{name: a, kind: nope}]")
    assert cli(project, "config", "child.yaml").returncode == 2


def test_bare_scalars_are_values_only_inside_structures_that_are_json():
    text = """
        expected: 1.10
        vars: {arguments: {n: 1.10}}
        calls: [{arguments: {ok: True, amount: 10.50, code: "1.10", zip: 007, answer: no, none: ~}}]
        files: {params.txt: 0.50}
    """
    assert yaml_file.load(text) == {
        "expected": "1.10",
        "vars": {"arguments": {"n": "1.10"}},
        "calls": [
            {"arguments": {"ok": True, "amount": 10.5, "code": "1.10", "zip": "007", "answer": "no", "none": None}}
        ],
        "files": {"params.txt": "0.50"},
    }


async def test_writing_back_keeps_a_pinned_grader_and_a_held_out_link(user, project):
    await user.load_config()
    await user.save_definition(kind="grader", name="exact", spec={"type": "contains"})
    old = {"name": "old", "input": "x", "expected": "x", "graders": [{"use": "exact@1"}]}
    await user.save_tests(tests=[old, {"name": "hidden", "input": "x", "holdout": True}])
    await user.link_tests(agent="bot", tests=["hidden"])
    await user.export(format="yaml", path="back.yaml")

    loaded = await user.load_config(path="back.yaml")

    assert (await user.describe(topic="old"))["spec"]["graders"] == [{"name": "exact", "type": "equals"}]
    assert (await user.list_tests(agent="bot"))["held_out"] == 1 and "kept in the links" in loaded["warnings"][-1]


async def test_graders_beside_a_list_of_records_are_not_dropped(user):
    user.write("t.yaml", "graders: [{type: equals}]\ntests: [{input: a, expected: b}]")

    assert "would be ignored" in await user.refused("import_tests", path="t.yaml")
