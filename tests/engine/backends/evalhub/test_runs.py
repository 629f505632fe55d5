"""Whole runs on a real EvalHub server."""

import json
import re
from pathlib import Path

import pytest
from support import REPO, cli, counts, echo_tests
from support.capture import PLAIN_COMMAND, calls_made, captured, recording
from support.case_folders import READS_ITS_FILES, save_suite_with_files
from support.corrections import ANN, correct_trial
from support.judges import fenced_texts, judge_model, judge_reply
from support.servers.evalhub import running_evalhub
from support.servers.provider import KEY, Say, steps

pytestmark = pytest.mark.slow

WHERE = "import os\ndef answer(case):\n    return os.environ.get('EVALHUB_MODE', 'here')\n"
LARGE = """
import base64, random
def answer(case):
    return base64.b64encode(random.Random(case["input"]).randbytes(int(case["vars"]["size"]))).decode()
"""


def sized_tests(count, size):
    graders = [{"type": "contains", "value": "A"}]
    return [{"name": f"t{n}", "input": f"q{n}", "vars": {"size": size}, "graders": graders} for n in range(count)]


def test_the_server_listens_on_loopback_only(hub):
    sockets = {str(link.readlink()) for link in Path(f"/proc/{hub.pid}/fd").iterdir()}
    rows = [line.split() for table in ("tcp", "tcp6") for line in Path(f"/proc/net/{table}").read_text().splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert [address.partition(":")[0] for address in listening] == ["0100007F"]


async def test_every_trial_comes_back_and_evalhub_shows_the_same_figures(user, hub):
    await user.python_agent()
    user.write("checks.py", "def length(trial):\n    return len(trial['output']) / 4\n")
    tests = echo_tests(4, wrong=[1])
    for test in tests:
        test["graders"].append({"type": "python", "name": "length", "target": "checks:length", "required": False})
    await user.linked(tests)
    here = await user.run(repetitions=2)

    run = await user.run(repetitions=2, backend=hub.backend(threshold=0.7))

    assert (run["status"], counts(run)) == ("completed", {"passed": 6, "failed": 2})
    rows = await user.all_rows(run["run_id"])
    local_rows = await user.all_rows(here["run_id"])
    assert len(rows) == 8
    for row, local_row in zip(rows, local_rows, strict=True):
        trial = await user.get_trial(trial_id=row["trial_id"])
        local_trial = await user.get_trial(trial_id=local_row["trial_id"])
        assert trial["transcript"]["messages"] == local_trial["transcript"]["messages"]
        assert trial["scores"] == local_trial["scores"]
    summary = (await user.get_run(run_id=run["run_id"]))["summary"]
    [job] = hub.jobs(run["run_id"])
    metrics = hub.metrics(run["run_id"])
    assert [metrics.pop("pass_rate_low"), metrics.pop("pass_rate_high")] == summary["interval"]
    assert metrics.pop("score:length") == summary["scores"]["length"]["mean"]
    assert metrics == {name: summary[name] for name in metrics}
    assert job["results"]["test"] == {"score": 0.75, "threshold": 0.7, "pass": True}


async def test_the_job_runs_frozen_versions_of_agents_and_graders(user, hub):
    await user.python_agent("def answer(case):\n    return 'old'\n")
    await user.python_agent(WHERE)
    user.write("checks.py", "def check(trial):\n    return trial['output'] == 'local'\n")
    await user.save_definition(kind="grader", name="check", spec={"type": "python", "target": "checks:check"})
    await user.linked([{"name": "only", "input": "hi", "graders": [{"use": "check@1"}]}])
    user.write("checks.py", "def check(trial):\n    return False\n")
    user.write("bot.py", "raise SystemExit\n")

    run = await user.run(agents=["bot@1", "bot@2"], backend=hub.backend())

    outputs = {}
    for row in await user.all_rows(run["run_id"]):
        outputs[(await user.get_trial(trial_id=row["trial_id"]))["transcript"]["output"]] = row["outcome"]
    assert outputs == {"old": "failed", "local": "passed"}
    metrics = hub.metrics(run["run_id"])
    assert (metrics["bot@1/pass_rate"], metrics["bot@2/pass_rate"], metrics["pass_rate"]) == (0, 1, 0.5)


async def test_a_flow_gets_its_parts_workspaces_and_attachments(user, hub):
    await user.python_agent(READS_ITS_FILES, name="reader")
    await user.save_agent(name="bot", spec={"kind": "flow", "steps": [{"name": "read", "agent": "reader"}]})
    await save_suite_with_files(user)
    user.write("reader.py", "raise SystemExit\n")

    run = await user.run(suites=["main"], backend=hub.backend())

    assert counts(run) == {"passed": 2}


async def test_a_captured_app_is_replayed_and_priced_in_the_job(user, hub, provider):
    refund = ("refund", {"order": 7})
    provider.script = lambda asked: steps(refund)(asked) if "Refund" in asked.texts[0] else Say("OK")
    await user.save_agent(name="bot", spec=captured(user, provider, PLAIN_COMMAND, sources=["plain_app.py"]))
    graders = [{"type": "contains", "value": "was done"}]
    await user.linked(
        [{"name": "only", "input": "Refund order 7.", "recording": recording(refund), "graders": graders}]
    )
    with_key = hub.register(OPENAI_API_KEY=KEY, https_proxy=provider.url, no_proxy="127.0.0.1")

    run = await user.run(backend=hub.backend(provider=with_key))

    assert (run["status"], counts(run)) == ("completed", {"passed": 1}), run
    assert calls_made(await user.only_trial(run)) == [(*refund, "refund was done")]
    # Each call costs a cent. The first is a greeting, which shows that the app uses the gateway, and is in no trial.
    assert len(provider.requests) == 3
    assert run["summary"]["cost_usd"] == hub.metrics(run["run_id"])["cost_usd"] == 0.02


async def test_a_stored_baseline_its_corrections_and_reruns_work_as_they_do_here(user, hub):
    await user.python_agent()
    await user.linked(echo_tests(6, wrong=[5]))
    baseline = await user.run()
    await correct_trial(user, baseline["results"][0]["trial_id"], {"verdict": "pass", **ANN})
    await user.python_agent("def answer(case):\n    return 'no' if case['input'] == 'q0' else case['input']\n")
    here = await user.run(baseline=baseline["run_id"], confirm=True, max_reruns=4)

    run = await user.run(baseline=baseline["run_id"], confirm=True, max_reruns=4, backend=hub.backend())

    assert (run["status"], counts(run), counts(run["baseline"])) == ("completed", counts(here), {"passed": 6})
    assert run["summary"]["corrected"] == {"human": 1}
    assert run["regressions"] == here["regressions"]
    assert run["summary"]["reruns"]["total"] == here["summary"]["reruns"]["total"] > 0
    assert hub.metrics(run["run_id"])["baseline/pass_rate"] == 1


async def test_a_pairwise_judge_in_the_job_sees_the_baselines_answers(user, hub, server):
    def prefers_longer(request):
        a, b = (len(fenced_texts(request)[f"reply-{letter}"]) for letter in "AB")
        return judge_reply("A" if a > b else "B", field="winner")

    server.script = prefers_longer
    await user.python_agent(name="old")
    await user.python_agent("def answer(case):\n    return 'a longer answer'\n")
    graders = [{"type": "pairwise", **judge_model(server)}]
    await user.linked([{"name": f"t{n}", "input": "q" * n, "graders": graders} for n in (1, 2, 50)])

    run = await user.run(baseline="old@1", backend=hub.backend())

    pairs = run["summary"]["pairwise"]["pairwise"]
    assert (pairs["wins"], pairs["ties"], pairs["losses"], len(server.requests)) == (2, 0, 1, 6)
    assert hub.metrics(run["run_id"])["pass_rate"] == run["summary"]["pass_rate"]


async def test_results_past_the_limit_of_an_event_take_more_jobs_and_none_is_lost(user, hub, proxy):
    await user.python_agent(LARGE)
    await user.linked(sized_tests(9, size=500_000))
    # Without the log, everything has to come through the jobs' last events.
    proxy.script = lambda request, forward: "" if "/logs" in request.path else forward()

    run = await user.run(concurrency=2, backend=hub.backend(url=proxy.url, poll_interval_s=0.5))

    assert (run["status"], counts(run)) == ("completed", {"passed": 9})
    results = [job["results"]["benchmarks"][0] for job in hub.jobs(run["run_id"])]
    assert len(json.dumps(results)) > 10 * 2**20
    *earlier, last = [result["metrics"] for result in results]
    assert earlier and not any("pass_rate" in metrics for metrics in earlier)
    assert (last["passed"], last["pass_rate"]) == (9, 1)


async def test_results_come_through_the_log_where_the_server_takes_only_small_events(user, tmp_path):
    await user.python_agent(LARGE)
    await user.linked(sized_tests(2, size=700_000))
    with running_evalhub(tmp_path, max_request_body_bytes=200_000) as strict:
        run = await user.run(backend=strict.backend())

        assert (run["status"], counts(run)) == ("completed", {"passed": 2})
        [job] = strict.jobs()
        assert job["status"]["state"] == "completed"
        assert len(json.dumps(job)) < 300_000


async def test_the_documented_config_runs_from_the_command_line(user, hub):
    [config] = re.findall(r"```yaml\n(.*?)```", (REPO / "docs/reference/evalhub.md").read_text(), re.DOTALL)
    await user.python_agent()
    await user.linked(echo_tests(2))
    user.write("evalwright.yaml", config)

    done = cli(user.root, "run", "shared", "--json", env={"EVALHUB_URL": hub.url})

    assert done.returncode == 0, done.stdout + done.stderr
    [run] = (await user.list_runs())["items"]
    assert hub.metrics(run["run_id"])["passed"] == 2
