"""What a run on Harbor refuses before it starts. No Harbor is needed for that."""

import json
import zipfile

import pytest
from support import cli, echo_tests
from support.processes.http_server import TOKEN, remote, serving

HARBOR = {"kind": "harbor", "program": "true"}
CODEX = HARBOR | {"agent": "codex"}
MOUNTING = CODEX | {"mounts": [{"source": "data", "target": "/data"}]}


@pytest.fixture(autouse=True)
async def _suite(user):
    await user.save_tests(tests=echo_tests(2), suite="main")


async def refusal(user, backend, **arguments):
    return await user.refused("start_run", **{"backend": backend, "suites": ["main"], "dry_run": True} | arguments)


async def test_options_that_cannot_work_are_refused(user):
    wanted = {
        "without agent, model would be ignored": HARBOR | {"model": "openai/small"},
        "regenerate would be ignored": CODEX | {"regenerate": True},
        "so give skill": CODEX | {"arguments": "{{ input }}"},
        'no file "kit/SKILL.md"': CODEX | {"skill": "kit"},
        "give concurrency to start_run itself": CODEX | {"concurrency": 2},
        "API_KEY looks like a secret": CODEX | {"env": {"API_KEY": "abc"}},
        "api_key looks like a secret": CODEX | {"agent_options": {"api_key": "abc"}},
        "NOT_SET is not set": CODEX | {"env": {"A": "${NOT_SET}"}},
        "image: ": CODEX | {"image": "python\nRUN true"},
        "would show the agent the store": CODEX | {"mounts": [{"source": ".", "target": "/src"}]},
        "daytona would ignore mounts": MOUNTING | {"environment": "daytona"},
        "singularity would ignore read_only": MOUNTING | {"environment": "singularity"},
        "must be apart": CODEX | {"tasks_dir": "work", "jobs_dir": "work/jobs"},
        "outside the project": CODEX | {"jobs_dir": "../jobs"},
        "uv tool install harbor": CODEX | {"program": "no-such-program"},
    }
    for words, backend in wanted.items():
        assert words in await refusal(user, backend)
    assert "would ignore max_steps, retries" in await refusal(user, CODEX, retries=1, max_steps=3)


async def test_a_short_value_that_harbor_would_redact_gets_a_warning(user):
    env = {"GIT_AUTHOR_NAME": "test", "FORCE_AUTH": "1", "GIT_AUTHOR_EMAIL": "bot@example.com", "MODE": "test"}
    [warning] = (await user.start_run(backend=CODEX | {"env": env}, suites=["main"], dry_run=True))["warnings"]
    assert "the value of GIT_AUTHOR_NAME for a secret" in warning


async def test_only_harbors_agents_run_there_and_only_there(user):
    await user.save_agent(name="bot", spec={"kind": "command", "command": ["true"]})
    await user.save_agent(name="codex", spec={"kind": "harbor", "agent": "codex"})
    assert "bot@1 is of the kind command" in await refusal(user, HARBOR, agent="bot")
    assert "bot@1 is of the kind command" in await refusal(user, HARBOR, agent="codex", baseline="bot")
    assert "a saved agent would be ignored" in await refusal(user, CODEX, agent="bot")
    assert "runs only with backend" in await refusal(user, None, agent="codex")

    checked = await user.check_setup(agent="codex", suite="main")
    assert checked["ok"] and "was not called" in str(checked["warnings"])

    planned = await user.start_run(backend=CODEX, suites=["main"], models=["a/one", "a/two"], dry_run=True)
    assert [variant["agent"] for variant in planned["plan"]["variants"]] == ["harbor-codex@1"] * 2
    assert "harbor-codex" not in str(await user.list_definitions(kind="agent"))


async def test_a_test_that_harbor_cannot_run_is_never_left_out(user):
    talks = {"input": "Hi", "turns": ["Bye"]}
    await user.save_tests(tests=[{"name": "talk", **talks}, {"name": "secret", "holdout": True, **talks}], suite="main")
    said = await refusal(user, CODEX)
    assert "cannot run talk and 1 held-out test (a task has one instruction" in said
    assert "held-out tests in the project's files" in await refusal(user, CODEX | {"jobs_dir": "jobs"})


@pytest.mark.slow
async def test_reused_packages_must_match_the_run(user, server):
    judge = {"type": "judge", "criterion": "It is kind.", "model": "openai/judge", "base_url": f"{server.url}/v1"}
    await user.save_tests(tests=[{"name": "kind", "input": "Hi", "graders": [judge]}], suite="main")
    await user.export(suite="main", format="harbor", path="tasks")
    reusing = CODEX | {"tasks_dir": "tasks"}
    assert (await user.start_run(backend=reusing, suites=["main"], dry_run=True))["plan"]["trials"] == 3

    assert "image would be ignored" in await refusal(user, reusing | {"image": "other"})
    for option in ({"skip_judges": True}, {"judge_model": "openai/other"}):
        assert "judge_model differ for kind." in await refusal(user, reusing, **option)
    await user.save_tests(tests=echo_tests(3, wrong=[1]), suite="main")
    assert "the test has changed for t1; there is no whole package for t2" in await refusal(user, reusing)
    await user.start_run(backend=reusing | {"regenerate": True}, suites=["main"], dry_run=True)

    user.write("tasks/notes.txt", "mine")
    assert "which no export wrote" in await refusal(user, reusing | {"regenerate": True})


@pytest.mark.slow
async def test_reused_packages_must_have_the_runs_grading_code(user):
    user.write("checks.py", "def check(trial):\n    return False\n")
    graders = [{"type": "python", "target": "checks:check"}]
    await user.save_tests(tests=[{"name": "own", "input": "Hi", "graders": graders}], suite="own")
    await user.export(suite="own", format="harbor", path="tasks")
    arguments = {"backend": CODEX | {"tasks_dir": "tasks"}, "suites": ["own"], "dry_run": True}
    assert "another version" not in str(await user.start_run(**arguments))

    [runtime] = user.root.glob("tasks/*/tests/evalwright.zip")
    with zipfile.ZipFile(runtime, "a") as archive:
        archive.writestr("evalwright/graders/removed_since.py", "")
    assert "written by another version" in str((await user.start_run(**arguments))["warnings"])

    [source] = user.root.glob("tasks/*/tests/contents/*")
    source.write_text("def check(trial):\n    return True\n")
    assert "tests/contents was edited for own" in await user.refused("start_run", **arguments)


async def test_a_matrix_of_the_config_file_can_have_a_backend(user):
    user.write("evalwright.yaml", f"matrices: [{{name: nightly, suites: [main], backend: {CODEX}}}]")
    await user.load_config()
    assert (await user.start_run(preset="nightly", dry_run=True))["plan"]["trials"] == 2


@pytest.mark.slow
async def test_the_run_command_takes_a_backend(user):
    user.write("evalwright.yaml", "agents: [{name: codex, kind: harbor, agent: codex}]\nlinks: {codex: [main]}")
    assert "runs only with backend" in cli(user.root, "run", "--dry-run").stderr
    done = cli(user.root, "run", "--dry-run", "--json", "--backend", json.dumps(HARBOR))
    assert json.loads(done.stdout)["results"][0]["plan"]["trials"] == 2


@pytest.mark.slow
async def test_over_http_it_needs_the_operators_permission(root):
    with serving(root, env={"EVALWRIGHT_TOKEN": TOKEN}) as server:
        async with remote(server.url, root) as user:
            assert "--allow-processes" in await refusal(user, CODEX)
