"""The example plugin in a real server: using it, upgrading it and removing it."""

import json
import subprocess
import sys

import jsonschema
import pytest
import yaml
from support import cli_process, counts, spawned
from support.paths import REPO
from support.plugins import EXAMPLE
from support.processes.http_server import remote, serving

pytestmark = pytest.mark.slow

FIRST = "evalwright-example-plugin==1.0.0"
SECOND = "evalwright-example-plugin==2.0.0"
FAQ = {"kind": "faq", "answers": {"When do you open?": "At nine.", "Where are you?": "In the old mill by the river."}}
SHORT = {"type": "max_words", "limit": 3}
TESTS = [
    {"name": "when", "input": "When do you open?", "graders": [SHORT]},
    {"name": "where", "input": "Where are you?", "graders": [{"use": "short"}]},
]


async def first_run(user, **arguments):
    await user.save_agent(name="bot", spec=FAQ)
    await user.save_definition(kind="grader", name="short", spec=SHORT)
    await user.linked(TESTS)
    return await user.run(**arguments)


async def test_a_plugin_is_described_checked_and_run(root, site):
    site.install_example()
    async with spawned(root, site.env) as user:
        topics = (await user.describe())["topics"]
        assert "faq" in topics["agents"] and "max_words" in topics["graders"]
        described = await user.describe(topic="max_words")
        assert (described["plugin"], described["description"]) == (FIRST, "The output has at most this many words.")
        assert described["schema"]["properties"]["limit"]["minimum"] == 1
        assert "Did you mean 'limit'" in await user.refused(
            "save_definition", kind="grader", name="g", spec=SHORT | {"limt": 1}
        )
        assert "Did you mean 'faq'" in await user.refused("save_agent", name="a", spec={"kind": "fac"})

        run = await first_run(user)
        assert counts(run) == {"passed": 1, "failed": 1}
        assert run["summary"]["scores"]["max_words.words"]["mean"] == 2
        assert "wanted at most 3 words, got 7" in str(run["results"])
        assert (await user.describe(topic="bot"))["spec"] == FAQ | {"plugin": FIRST}
        assert (await user.run(reuse=True))["summary"]["reused"] == 2

        await user.export(format="yaml", path="written.yaml")
        assert FIRST not in (root / "written.yaml").read_text()
        assert not (await user.load_config(path="written.yaml")).get("changed")
        assert "not installed in the task's image" in await user.refused(
            "export", format="harbor", suite="main", path="tasks"
        )

        site.install_example("2.0.0")
        assert f"replaced by {SECOND}. Restart" in await user.refused("start_run", agent="bot")


async def test_an_upgrade_is_a_new_version_and_a_removal_leaves_runs_readable(root, site):
    site.install_example()
    async with spawned(root, site.env) as user:
        old = await first_run(user)
        await user.save_agent(name="flow", spec={"kind": "flow", "steps": [{"name": "ask", "agent": "bot"}]})
        await user.save_definition(kind="grader", name="as-default", spec={"type": "max_words", "limit": 100})
        await user.python_agent("def answer(case):\n    return {'error': {'transient': True}}\n", name="down")
        errored = await user.run(agent="down", suites=["main"], retries=0)
        trial_id = old["results"][0]["trial_id"]
        trial = await user.get_trial(trial_id=trial_id)

    site.install_example("2.0.0", edit=("Field(100", "Field(5"))
    async with spawned(root, site.env) as user:
        needs_first = f"it needs the plugin {FIRST}, and {SECOND} is installed here"
        assert needs_first in await user.refused("resume_run", run_id=errored["run_id"], retry_errors=True)
        assert needs_first in await user.refused("start_run", agent="flow", suites=["main"])
        new = await user.run(reuse=True)
        assert new["agent"] == "bot@2" and not new["summary"].get("reused")
        assert needs_first in await user.refused("start_run", agent="bot@1")
        assert needs_first in await user.refused("rescore", run_id=old["run_id"], graders=[{"use": "short@1"}])
        assert (await user.describe(topic="when"))["version"] == 1

        compared = await user.compare_runs(baseline=old["run_id"], candidate=new["run_id"])
        assert "The graders or expected values of 2 tests" in str(compared["warnings"])
        assert FIRST in str(compared) and SECOND in str(compared)

        await user.rescore(run_id=old["run_id"], graders=[{"use": "as-default"}], wait_s=60)
        assert (await user.describe(topic="as-default"))["spec"] == {
            "type": "max_words",
            "limit": 100,
            "plugin": SECOND,
        }

    site.uninstall()
    async with spawned(root, site.env) as user:
        assert (await user.get_run(run_id=old["run_id"]))["summary"] == old["summary"]
        assert await user.get_trial(trial_id=trial_id) == trial
        assert await user.compare_runs(baseline=old["run_id"], candidate=new["run_id"]) == compared
        assert (await user.list_failures(run_id=old["run_id"]))["total"] == 1
        assert (await user.check_gate(run_id=old["run_id"], policy={"min_pass_rate": 0.5}))["verdict"] == "pass"
        for name, path in {"html": "r.html", "markdown": "r.md", "jsonl": "r.jsonl", "junit": "r.xml"}.items():
            await user.export(run_id=old["run_id"], format=name, path=path)
        assert counts(await user.rescore(run_id=old["run_id"], graders=[{"type": "regex", "value": "."}], wait_s=60))
        assert f"{SECOND}, which is not installed" in await user.refused("start_run", agent="bot")
        assert "install that package" in await user.refused("start_run", agent="down", tests=["when"])
        assert "not installed" in str(await user.check_setup(agent="bot"))
        assert (await user.describe(topic="bot"))["version"] == 2


async def test_an_edit_of_an_editable_install_is_a_new_version(root, site):
    site.install_example(editable=True)
    async with spawned(root, site.env) as user:
        await first_run(user)
        site.install_example(editable=True, edit=("words <= self.limit", "words > 0"))
        assert "Restart" in await user.refused("start_run", agent="bot")
    async with spawned(root, site.env) as user:
        run = await user.run()
        assert (run["agent"], counts(run)) == ("bot@2", {"passed": 2})


async def test_over_http_a_plugin_needs_permission_unless_it_says_that_it_is_safe(root, site):
    site.install_example()
    with serving(root, env=site.env) as server:
        async with remote(server.url, root) as user:
            await user.save_definition(kind="grader", name="short", spec=SHORT)
            assert "--allow-processes" in await user.refused("save_agent", name="bot", spec=FAQ)
    with serving(root, "--allow-processes", env=site.env) as server:
        async with remote(server.url, root) as user:
            assert counts(await first_run(user)) == {"passed": 1, "failed": 1}


def test_the_page_shows_the_example_and_its_config_runs(root, site):
    site.install_example()
    page = (REPO / "docs/guide/plugins.md").read_text()
    blocks = [block.split("```")[0] for block in page.split("```python\n")[1:]]
    source = (EXAMPLE / "evalwright_example_plugin.py").read_text()
    assert blocks and all(block in source for block in blocks)
    entry_points = [block.split("```")[0] for block in page.split("```toml\n")[1:]]
    assert entry_points and all(block in (EXAMPLE / "pyproject.toml").read_text() for block in entry_points)
    config = page.split("```yaml")[1].split("\n", 1)[1].split("```")[0]
    (root / "evalwright.yaml").write_text(config)
    done = cli_process(root, "run", env=site.env)
    assert done.returncode == 0 and "1 passed, 0 failed" in done.stdout, done.stderr

    schema = json.loads(cli_process(root, "config", "--schema", env=site.env).stdout)
    jsonschema.validate(yaml.safe_load(config), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(config.replace("limit: 20", "limit: many")), schema)


def test_generated_files_have_no_plugin_and_built_in_names_search_no_packages(site):
    site.install_example()
    script = """
import runpy, sys
from evalwright.agents import parse_agent
from evalwright.graders import GRADER_TYPES, parse_grader
from evalwright.host.plugins import packages

parse_grader({"type": "contains"})
parse_agent({"kind": "python", "target": "a:b"})
generate = runpy.run_path("scripts/generate.py")["generated_files"]
before = generate()
assert packages.find.cache_info().misses == 0
assert "max_words" in GRADER_TYPES.plugins()
assert generate() == before and "max_words" not in str(before)
"""
    subprocess.run([sys.executable, "-c", script], cwd=REPO, env=site.env, check=True)
