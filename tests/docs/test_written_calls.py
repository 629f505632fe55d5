"""What the skills and the manual tell people to type must be accepted by the real schemas and parsers."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from support import REPO, cli
from support.docs import doc_snippets

from evalwright.server import skills
from evalwright.tools import OPERATIONS

SKILLS = REPO / "skills"
WORKFLOW = REPO / "examples/github-actions/evals.yml"
PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md")), *sorted(SKILLS.rglob("*.md"))]
NAMES = ("setup", "analyze", "dataset", "run", "review", "judge", "compare", "optimize", "gate", "export", "check")
SECTIONS = ["When to use", "Steps", "When a call fails", "Before spending", "Picking up", "Report"]


@functools.cache
def found(page):
    return list(doc_snippets.find(page.read_text(), skill=SKILLS in page.parents))


def faults(text, **options):
    items = list(doc_snippets.find(text, **options))
    assert items, "nothing was recognised"
    return [fault for item in items if (fault := item.fault())]


def fenced(language, text):
    return f"```{language}\n{text}\n```\n"


def steps():
    return {
        step["name"]: step["run"]
        for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
        if "run" in step
    }


def test_everything_written_is_valid():
    wrong = [f"{page.relative_to(REPO)}:{fault}" for page in PAGES for item in found(page) if (fault := item.fault())]
    assert not wrong, "\n".join(wrong)


def test_the_search_finds_a_plausible_number():
    totals = Counter(item.kind for page in PAGES for item in found(page))
    assert totals["call"] >= 130 and totals["command"] >= 70 and totals["spec"] >= 45, totals
    # A plain count of the same thing, so that no way of writing a call slips past the search.
    plain = re.compile(rf"(?<![\w.])(?:{'|'.join(OPERATIONS)})\(")
    for page in PAGES:
        calls = [item for item in found(page) if item.kind == "call"]
        assert len(calls) >= len(plain.findall(page.read_text())), page


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("`get_runs(run_id=RUN_ID)`", "no tool get_runs"),
        ("`get_run(run=RUN_ID)`", "unknown field"),
        ("`get_run(only_failures)`", "unknown field"),
        ("`get_run(run_id=RUN_ID, limit=101)`", "limit"),
        ("`export(run_id=RUN_ID,\nformat='pdf')`", "format"),
        ("`check_gate(run_id=..., policy={'min_rate': 1})`", "min_rate"),
        ("`rescore(run_id=RUN_ID, graders=[{'type': 'contain'}])`", "unknown type"),
        ("`correct(corrections=[{'trial_id': ID, 'verdict': 'pass', 'by': WHO}, ...])`", "source"),
        (fenced("", "get_run(limit=0)"), "run_id"),
        (fenced("", "start_run(max_cost_usd=BUDGET)"), "either agent or agents"),
        (fenced("", "get_run(RUN_ID)"), "by name"),
        (fenced("", "get_run(run_id=RUN_ID"), "never closed"),
        (fenced("", "save_agent(name='a',\n  spec={'kind': 'python'})"), "target"),
        ("See describe(subject='test').", "subject"),
        ("`evalwright ran`", "invalid choice"),
        ("`evalwright view [--author NAME]`", "--author"),
        (fenced("sh", """evalwright save-agent a '{"kind": "http",\n "uri": "x"}'"""), "uri"),
        (fenced("sh", "evalwright run \\\n  --budget 5"), "--budget"),
        (fenced("sh", "ID=$(evalwright import-run log.jsonl --json | jq .run_id)"), "agent"),
        (fenced("sh", "claude mcp add evalwright -- evalwright serve --stdio"), "--stdio"),
        (fenced("sh", """evalwright save-definition policy p '{"max_drop": 5}'"""), "max_drop"),
        (fenced("json", '{"type": "equals"}\n{"type": "regex", "pattern": "a"}'), "pattern"),
        (fenced("json", '{"kind": "htp", "url": "http://127.0.0.1"}'), "unknown kind"),
        (fenced("json", '{"kind": "http", '), "line"),
        (fenced("json", '{"name": "t", "input": "q", "workspace": {"dir": "a"}}'), "dir"),
        (fenced("yaml", "min_pass_rate: 90"), "min_pass_rate"),
        (fenced("yaml", "agents: []\nlink: {}"), "link"),
        (fenced("yaml", "gates: [{name: g, max_error: 0}]"), "max_error"),
        (fenced("yaml", "suites: [{name: s, imports: [{path: a.csv, graders: [{type: same}]}]}]"), "unknown type"),
        (fenced("yaml", "matrices: [{name: m, agent: a, repeats: 3}]"), "repeats"),
    ],
)
def test_a_wrong_one_is_rejected(text, complaint):
    [fault] = faults(text)
    assert complaint in fault.rpartition("': ")[2] or complaint in fault.rpartition('": ')[2]


def test_a_skill_may_neither_shorten_a_call_nor_invent_a_tool():
    assert not faults("`get_trial(step=...)`")
    assert faults("`get_trial(step=...)`", skill=True)
    assert faults("`audit(suite='core')`", skill=True)


def test_the_workflows_commands_are_valid():
    commands = [command for script in steps().values() for command in doc_snippets.commands(script)]
    assert [command.text.split()[0] for command in commands] == ["load-config", "import-run", "run"]
    assert [command.fault() for command in commands] == [None] * 3
    assert (SKILLS / "eval-gate/references/evals.yml").read_text() == WORKFLOW.read_text()


def test_the_workflow_installs_without_what_a_forks_pull_request_lacks():
    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]
    assert not re.search(r"\bvars\.", json.dumps(job))
    assert "EVALWRIGHT_SOURCE" in job["env"] and "${EVALWRIGHT_SOURCE" in steps()["Install Evalwright"]
    assert [step["name"] for step in job["steps"] if "secrets." in json.dumps(step)] == ["Run the gates"]


def test_the_skills_are_those_that_are_served_and_named():
    names = {f"eval-{name}" for name in NAMES}
    assert set(skills.bundled()) == names
    mentioned = {name for page in SKILLS.rglob("*.md") for name in re.findall(r"\beval-[a-z]+", page.read_text())}
    assert mentioned == names


@pytest.mark.parametrize("name", NAMES)
def test_a_skills_form(name):
    folder = SKILLS / f"eval-{name}"
    text = (folder / "SKILL.md").read_text()
    before, head, body = text.split("---\n", 2)
    front = yaml.safe_load(head)
    assert not before and front.keys() == {"name", "description"} and front["name"] == folder.name
    assert len(front["description"]) <= 1024 and " Use " in front["description"] and " Not " in front["description"]
    assert 80 <= len(text.splitlines()) <= 130
    assert re.findall(r"^## (.*)", body, re.M) == SECTIONS
    assert "list_runs(" in body.partition("## Picking up")[2] and "RUN_ID" in body.partition("## Report")[2]
    assert not re.search(r"\$\d|!`", body), "Claude Code would put an argument or a command's output here"
    for file in folder.glob("references/*"):
        assert f"](references/{file.name})" in body


def test_the_fields_that_skills_name_exist():
    code = " ".join(path.read_text() for path in REPO.glob("evalwright/**/*.py"))
    known = set(re.findall(r"\w+", code))
    for page in SKILLS.rglob("*.md"):
        spans = doc_snippets.SPAN.findall(doc_snippets.FENCE.sub("", page.read_text()))
        named = {word for span in spans if re.fullmatch(r"[a-z_.]+", span) for word in span.split(".") if "_" in word}
        assert named <= known, page


def test_relative_links_lead_somewhere():
    links, broken = 0, []
    for page in PAGES:
        prose = doc_snippets.SPAN.sub("code", doc_snippets.FENCE.sub("", page.read_text()))
        home = SKILLS / page.relative_to(SKILLS).parts[0] if SKILLS in page.parents else REPO
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
            links += 1
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not (target.exists() and target.is_relative_to(home) and (not anchor or anchor in anchors(target))):
                broken.append(f"{page.relative_to(REPO)}: {link}")
    assert links >= 100
    assert not broken, "\n".join(broken)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", doc_snippets.FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("jq"), reason="install jq, which the workflow uses")
def test_the_workflow_excuses_an_old_failure_and_stops_a_new_one(root, tmp_path):
    def app(*wrong):
        (root / "app.py").write_text(f"def answer(case):\n    return '?' if case['input'] in {wrong} else 'ok'\n")

    def job():
        """Its exit code and summary, from a new store as on a runner."""
        shutil.rmtree(root / ".evalwright", ignore_errors=True)
        files = {name: tmp_path / name for name in ("GITHUB_ENV", "GITHUB_STEP_SUMMARY")}
        env = os.environ | yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["env"] | files
        env |= {"GITHUB_SHA": "abc", "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
        for file in files.values():
            file.write_text("")
        codes = []
        for name in ("Import the baseline", "Run the gates", "Show the summary"):
            env |= dict(line.split("=") for line in files["GITHUB_ENV"].read_text().splitlines())
            codes.append(subprocess.run(["bash", "-eo", "pipefail", "-c", steps()[name]], cwd=root, env=env).returncode)
        assert codes[0] == codes[2] == 0
        return codes[1], files["GITHUB_STEP_SUMMARY"].read_text()

    tests = [{"name": name, "input": name, "graders": [{"type": "equals", "value": "ok"}]} for name in ("old", "new")]
    config = {
        "agents": [{"name": "app", "kind": "python", "target": "app:answer"}],
        "suites": [{"name": "kept", "type": "regression", "tests": tests}],
        "links": {"app": ["kept"]},
        "gates": [{"name": "release", "no_new_failures": True}],
    }
    (root / "evalwright.yaml").write_text(json.dumps(config))
    app("old")
    assert job()[0] == 1
    assert cli(root, "run", "--report", "evals/baseline.jsonl").returncode == 1
    code, summary = job()
    assert code == 0 and "`release`: pass" in summary
    app("old", "new")
    code, summary = job()
    assert code == 1 and "`release`: fail" in summary and "1 regressed" in summary
