"""`evalwright run` with the options of start_run."""

import json

import pytest
from support import ECHO, cli, echo_tests

from evalwright.cli import flags, main
from evalwright.tools.run.start import start_run


@pytest.fixture
def project(root):
    first, second, wrong = echo_tests(3, wrong=[2])
    config = {
        "agents": [{"name": name, "kind": "python", "target": "bot:answer"} for name in ("bot", "twin")],
        "suites": [
            {"name": "smoke", "tests": [first | {"tags": ["quick"]}, second]},
            {"name": "hard", "tests": [wrong]},
        ],
        "links": {"bot": ["smoke", "hard"], "twin": ["smoke"]},
        "gates": [{"name": "release", "min_pass_rate": 1}],
    }
    (root / "bot.py").write_text(ECHO)
    (root / "evalwright.yaml").write_text(json.dumps(config))
    return root


def test_it_has_a_flag_for_each_argument_that_it_does_not_settle_itself():
    parsed = main._parse(["run", "bot", "--concurrency", "2", "--tags", "a", "b", "--no-reuse", "--name", "x"])
    assert flags.read_arguments(parsed, start_run) == {
        "concurrency": 2,
        "tags": ["a", "b"],
        "reuse": False,
        "name": "x",
    }
    lacking = {name for name in start_run.arguments.model_fields if f"arg_{name}" not in parsed}
    assert lacking == {"agent", "preset", "wait_s", "dry_run"}


@pytest.mark.slow
def test_a_gate_on_a_narrowed_run_says_so_everywhere(project):
    whole = cli(project, "run", "bot")
    assert whole.returncode == 1 and "narrowed" not in whole.stdout and "left out" not in whole.stdout

    done = cli(project, "run", "bot", "--suites", "smoke", "--tags", "quick", "--report", "r.md", "--report", "r.html")
    assert done.returncode == 0 and "1 passed, 0 failed" in done.stdout, done.stderr
    for text in (done.stdout, (project / "r.md").read_text(), (project / "r.html").read_text()):
        assert "This run was narrowed by --suites smoke and --tags quick." in text
    later = json.loads(cli(project, "check-gate", "latest", "release", "--json").stdout)
    assert "The run left out 2 of the 3 tests that are linked to bot." in later["warnings"]


@pytest.mark.slow
def test_agents_make_one_run_and_a_key_stands_for_each_run(project):
    def run_ids(*words):
        results = json.loads(cli(project, "run", "--json", *words).stdout)["results"]
        return [result["run"]["run_id"] for result in results]

    assert len(run_ids("--agents", "bot", "twin")) == 1
    first = run_ids("--idempotency-key", "k")
    assert len(set(first)) == 2 and run_ids("--idempotency-key", "k") == first
