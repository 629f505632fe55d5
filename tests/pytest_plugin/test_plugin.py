"""`pytest --evalwright`, run as a process in a user's project."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

import evalwright

pytestmark = pytest.mark.slow

APP = """
def answer(case):
    with open("calls.txt", "a") as calls:
        print(case["input"], file=calls)
    if case["input"] == "down":
        return {"error": {"message": "the service is down", "transient": True}}
    return case["input"]
"""
CONFIG = """
agents:
  - {name: bot, kind: python, target: "app.py:answer", sources: [app.py]}
suites:
  - name: main
    tests:
      - {name: greets, input: hello, expected: hello, graders: [{type: equals}]}
      - {name: capital, input: Lyon, expected: Paris, graders: [{type: equals}], tags: [geography]}
      - {name: outage, input: down, expected: down, graders: [{type: equals}]}
      - {name: kept-aside, input: secret, expected: secret, graders: [{type: equals}], holdout: true}
links: {bot: [main]}
matrices:
  - {name: quick, agent: bot, retries: 0}
gates:
  - {name: lenient, min_pass_rate: 0.1, max_errors: 1}
  - {name: strict, min_pass_rate: 0.99}
"""


@pytest.fixture
def project(root):
    (root / "app.py").write_text(APP)
    (root / "evalwright.yaml").write_text(CONFIG)
    (root / "pytest.ini").write_text("[pytest]\ntestpaths = tests\n")
    (root / "tests").mkdir()
    (root / "tests/test_own.py").write_text("def test_own():\n    assert 1 + 1 == 2\n")
    return root


def run_pytest(root, *arguments):
    """The finished process, and each item's outcome and message by its name."""
    command = [sys.executable, "-m", "pytest", "--junitxml=result.xml", *arguments]
    command += ["-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    items = {}
    if (root / "result.xml").exists():
        for case in ElementTree.parse(root / "result.xml").iter("testcase"):
            items[case.get("name")] = (case[0].tag, case[0].text) if len(case) else ("passed", "")
    return done, items


def outcomes(items):
    return {name: outcome for name, (outcome, _) in items.items()}


def calls(root):
    return sorted((root / "calls.txt").read_text().split())


def test_each_test_and_gate_is_an_item_of_one_run(project):
    done, items = run_pytest(project, "--evalwright", "--evalwright-report", "report.md")

    assert outcomes(items) == {
        "test_own": "passed",
        "greets": "passed",
        "capital": "failure",
        "outage": "error",
        "gate[lenient]": "passed",
        "gate[strict]": "failure",
    }
    assert items["capital"][1].startswith('equals: wanted "Paris", got "Lyon"')
    assert "the service is down" in items["outage"][1]
    assert "min_pass_rate is 0.5 against 0.99" in items["gate[strict]"][1]
    assert (done.returncode, calls(project)) == (1, ["Lyon", "down", "hello", "secret"])
    assert "66.7% passed" in done.stdout
    assert "secret" not in done.stdout + (project / "report.md").read_text()
    with evalwright.connect_sync(project) as lab:
        assert len(lab.list_runs().items) == 1


@pytest.mark.parametrize(
    ("arguments", "wanted", "called"),
    [
        (["-k", "geography"], {"capital": "failure"}, ["Lyon"]),
        (["-k", "greets or lenient"], {"greets": "passed", "gate[lenient]": "skipped"}, ["hello"]),
        (["evalwright.yaml::quick::greets"], {"greets": "passed"}, ["hello"]),
        (["-k", "lenient"], {"gate[lenient]": "passed"}, ["Lyon", "down", "hello", "secret"]),
    ],
)
def test_only_what_is_selected_runs_and_a_gate_never_judges_a_part(project, arguments, wanted, called):
    _, items = run_pytest(project, "--evalwright", *arguments)

    assert (outcomes(items), calls(project)) == (wanted, called)


def test_last_failed_finds_gates_and_odd_names_and_says_that_no_gate_was_checked(project):
    config = CONFIG.replace("name: capital", 'name: "europe::capital [1]"').replace("greets", '"gate[strict]"')
    (project / "evalwright.yaml").write_text(config)
    _, items = run_pytest(project, "--evalwright")
    assert (items["gate%5Bstrict]"][0], items["gate[strict]"][0]) == ("passed", "failure")

    done, items = run_pytest(project, "--evalwright", "--last-failed")

    assert outcomes(items) == {"europe%3A%3Acapital [1]": "failure", "outage": "error", "gate[strict]": "skipped"}
    assert "no gate was checked: lenient, strict" in done.stdout


def test_a_session_that_was_asked_for_evals_and_has_none_does_not_pass(project):
    assert "found no evalwright.yaml" in run_pytest(project, "--evalwright", "tests")[0].stderr
    assert "without --evalwright" in run_pytest(project, "--evalwright-baseline", "pinned")[0].stderr

    (project / "pytest.ini").write_text("[pytest]\naddopts = --evalwright\n")
    (project / "tests/test_own.py").write_text("def test_own():\n    assert 1 + 1 == 3\n")
    assert outcomes(run_pytest(project, "tests")[1]) == {"test_own": "failure"}
    assert run_pytest(project, "--last-failed")[0].returncode == pytest.ExitCode.TESTS_FAILED


def test_an_ungraded_test_is_skipped_and_leaves_a_gate_without_evidence(project):
    (project / "evalwright.yaml").write_text(CONFIG.replace("expected: hello, graders: [{type: equals}]", "tags: []"))

    _, items = run_pytest(project, "--evalwright")

    assert (items["greets"][0], items["gate[lenient]"][0]) == ("skipped", "error")
    assert "1 ungraded trial" in items["gate[lenient]"][1]

    done, items = run_pytest(project, "--evalwright", "-k", "greets")
    assert (done.returncode, outcomes(items)) == (1, {"greets": "error"})


def test_mistakes_are_errors_that_name_their_cause(project):
    done, items = run_pytest(project, "--evalwright", "--evalwright-baseline", "r_nosuch", "-k", "greets")
    assert (done.returncode, items["greets"][0]) == (1, "error")
    assert "r_nosuch" in items["greets"][1]

    done, _ = run_pytest(project, "--evalwright", "-n", "2")
    assert "Add -n 0" in done.stderr

    (project / "evalwright.yaml").write_text(CONFIG.replace("min_pass_rate: 0.1", "min_pass: 0.1"))
    done, _ = run_pytest(project, "--evalwright")
    assert (done.returncode, "Did you mean 'min_pass_rate'" in done.stdout) == (2, True)

    (project / "evalwright.yaml").unlink()
    done, _ = run_pytest(project, "--evalwright")
    assert "found no evalwright.yaml" in done.stderr
    assert not (project / "calls.txt").exists()


def test_nothing_heavy_is_imported_until_the_fixture_is_used(project):
    (project / "tests/test_own.py").write_text(
        """
import sys

def test_light():
    assert "evalwright.pytest_plugin" in sys.modules
    assert not {"pydantic", "aiosqlite", "mcp", "evalwright.api"} & sys.modules.keys()

def test_by_hand(evalwright_lab):
    evalwright_lab.load_config()
    assert evalwright_lab.start_run("bot", tests=["greets"], wait_s=60).summary.pass_rate == 1
"""
    )

    _, items = run_pytest(project)

    assert (outcomes(items), calls(project)) == ({"test_light": "passed", "test_by_hand": "passed"}, ["hello"])
